import io

import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

from adventrt.runtime.media.pngs import quick_png

shapes = array_shapes(min_dims=2, max_dims=2, max_side=40)


@given(levels=arrays(st.sampled_from([np.uint8, np.uint16]), shapes), turned=st.booleans())
def test_pillow_and_opencv_read_back_the_same_levels(levels, turned):
    levels = levels.T if turned else levels
    content = quick_png(levels)
    Image.open(io.BytesIO(content)).verify()
    np.testing.assert_array_equal(Image.open(io.BytesIO(content)), levels)
    read = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    np.testing.assert_array_equal(read, levels, strict=True)


@given(arrays(np.uint8, shapes.map(lambda shape: (*shape, 3))))
def test_a_colour_picture_reads_back_the_same(rgb):
    np.testing.assert_array_equal(Image.open(io.BytesIO(quick_png(rgb))), rgb, strict=True)
