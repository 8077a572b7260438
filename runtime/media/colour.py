"""The matrices between YUV and RGB, as red's and blue's shares of luma."""

BT601, BT709, BT2020 = (0.299, 0.114), (0.2126, 0.0722), (0.2627, 0.0593)
