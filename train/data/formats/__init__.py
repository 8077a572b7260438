"""How each tool and public set lays out its files, and how its labels are parsed."""
