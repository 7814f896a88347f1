"""The tanh of compiled code, to float32's precision. Unlike a call to libm, it vectorises.

Lambert's continued fraction gives u = ½ tanh(x / 2) = x ABOVE(x²) / BELOW(x²).
Then tanh x = u / (¼ + u²).
"""

LIMIT = 9.0  # x is clipped to this, where tanh is 1 in float32
ABOVE = (1.0, 3960.0, 2162160.0, 302702400.0, 8821612800.0)  # coefficients, the highest power first
BELOW = (180.0, 221760.0, 60540480.0, 4151347200.0, 35286451200.0)
