"""Lists of classes, as people type them and as tools write them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from label_files import IDS, NAMES, PHOTO, named_pixels, put

from adventrt.runtime import AdventrtError
from adventrt.runtime.classes import class_key, class_name
from adventrt.train.data import open_masks
from adventrt.train.data.legends import read_legend

COLOURS = np.uint8([(1, 2, 3), (128, 64, 128), (0, 0, 142)])
GAPS = np.uint16([7, 12, 300])


def opened(text, mask=IDS):
    return open_masks(put({"images/a.png": PHOTO, "labels/a.png": mask, "classes.txt": text}))


@pytest.mark.parametrize(
    ("text", "mask"),
    [
        ("\ufeffsky \r\n\r\n road\r\ncar\r\n", IDS),
        ("__ignore__\nsky\nroad\ncar", IDS),
        ("# ours\nClass name\nsky\nroad\ncar", IDS),
        ('names:\n- "sky"\n- "road"\n- "car"', IDS),
        ("sky, road, car", IDS),
        ("Pixel Value, Class\n0, sky\n1, road\n2, car", IDS),
        ("Drive 3, labelled in May\n\nid;name\n2;car;\n0;sky;\n1;road;\n;;", IDS),
        ("-1 __ignore__\n0: sky\n1: road\n2: car", IDS),
        ("7 sky\n12\troad\n300 car", GAPS[IDS]),
        ("sky = 7\nroad = 12\ncar = 300", GAPS[IDS]),
        ("ignore\nsky\nroad\ncar", IDS + 1),
        ("Ignore 0 0 0\nsky 1 2 3\nroad,128,64,128\ncar\t#00008E", COLOURS[IDS]),
        ("ignore 0 0 0\nsky 1 2 3\nroad,128,64,128\ncar\t#00008E", IDS),
        ("name,r,g,b\nsky,1,2,3\nroad,128,64,128\ncar,0,0,142", COLOURS[IDS]),
        ("Notes;B;G;R;Class\nok;3.0;2.0;1.0;sky\n;128;64;128;road\n;142;0;0;car", COLOURS[IDS]),
        ('label,colour\nsky,"1, 2, 3"\nroad,#804080\ncar,0 0 142', COLOURS[IDS]),
        ("1 2 3 sky\n128 64 128 road\n#00008e car", COLOURS[IDS]),
        ("0 sky (1, 2, 3)\n1 road (128, 64, 128)\n2 car (0, 0, 142)", COLOURS[IDS]),
        (
            "# label:color_rgb:parts:actions\nsky:1,2,3::\nroad:128,64,128::\ncar:0,0,142::",
            COLOURS[IDS],
        ),
    ],
)
def test_every_way_to_write_a_list_gives_the_same_pixels(text, mask):
    data = opened(text, mask)
    assert sorted(data.classes) == sorted(NAMES)
    np.testing.assert_array_equal(named_pixels(data), np.array(NAMES)[IDS])


@pytest.mark.parametrize(
    "names",
    [
        ("lane 1", "lane 2", "lane 3"),
        ("stop", "30 zone", "50 zone"),
        ("red", "green", "blue"),
        ("0", "1", "2"),
        ("building, edifice", "road, route", "Straße"),
    ],
)
def test_names_that_look_like_something_else_stay_names(names):
    assert opened("\n".join(names)).classes == names


def test_several_ids_make_one_class_and_an_ignored_one_none():
    data = opened("0 road\n1 road\n2 ignore bonnet\n3 sky")
    assert named_pixels(data)[0, ::10].tolist() == ["road", "road", ""]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("label\nsky\nroad", "may be a header or a class"),
        ("0 sky\nroad\n2 car", "none to 'road'"),
        ("0 sky\n1 road\n1 car", "the id 1 to both road and car"),
        ("sky 1 2 3\nroad 1 2 3", "the colour .* to both"),
        ("sky 1 2 3\nroad 1 2 300", "above 255"),
        ("sky\nroad\nRoad", "names 'road' 2 times"),
        ("name,id,trainId\nsky,23,10", "several columns of ids"),
        ("name,r,g,b\nsky,,2,3", "row 'sky,,2,3'"),
        ("", "names 0 classes"),
        ("\n".join(f"c{i}" for i in range(300)), "names 300 classes"),
        ("1, " * 10**5, "a line of"),
    ],
    ids=range(11),
)
def test_an_ambiguous_list_is_refused_with_its_cause(text, message):
    with pytest.raises(AdventrtError, match=f"classes.txt.*{message}"):
        opened(text)


def test_a_name_cannot_steer_a_terminal_or_shift_the_ids():
    data = opened("sky\x1b[2J\nro\x0cad\u2028x\ncar")
    assert data.classes == ("sky\\x1b[2J", "ro ad x", "car")


@given(st.text(st.characters(), min_size=1))
def test_any_name_becomes_one_line_that_can_be_saved(text):
    name = class_name(f"a{text}")
    assert name.splitlines() == [name] and "\x1b" not in name and name.encode()
    assert class_name(name) == name


def test_spellings_of_one_class_match():
    assert len({class_key(x) for x in ("Traffic light", "traffic_light", "traffic-light")}) == 1
    assert class_key("caf\u00e9") == class_key("cafe\u0301")


def test_yaml_names_stay_text(tmp_path):
    (tmp_path / "data.yaml").write_text("names:\n  2: no\n  0: 007")
    assert read_legend(tmp_path / "data.yaml").names_by_id == {0: "007", 2: "no"}
