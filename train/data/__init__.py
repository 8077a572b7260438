"""Labelled folders, unlabelled footage, augmentation, and generated street scenes."""
