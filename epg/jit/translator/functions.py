"""exp, log and their kin, to within a few ulp. Unlike calls to libm, they fill a vector's lanes.

Lambert's continued fraction gives u = ½ tanh(x / 2) = x TANH_ABOVE(x²) / TANH_BELOW(x²).
Then tanh x = u / (¼ + u²).
"""

import math

import numpy as np

from epg.jit.translator.lanes import FLOAT32, INT32, Lanes, shared

LN2_HIGH = 355 / 512  # so short that its product with an exponent is exact
LN2_LOW = math.log(2) - LN2_HIGH
MANTISSA_BITS, EXPONENT_BIAS = 23, 127
ROUNDER = 1.5 * 2**MANTISSA_BITS  # adding it leaves the nearest integer in the lowest bits
TINY = float(np.finfo(np.float32).tiny)
# Of Giles (2010), "Approximating the erfinv function", which XLA uses too. Highest power first.
ERF_INV_CENTRE = (
    *(2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06, 0.00021858087),
    *(-0.00125372503, -0.00417768164, 0.246640727, 1.50140941),
)
ERF_INV_TAILS = (
    *(-0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844, 0.00573950773),
    *(-0.0076224613, 0.00943887047, 1.00167406, 2.83297682),
)

TANH_LIMIT = 9.0  # x is clipped to this, where tanh is 1 in float32
TANH_ABOVE = (1.0, 3960.0, 2162160.0, 302702400.0, 8821612800.0)
TANH_BELOW = (180.0, 221760.0, 60540480.0, 4151347200.0, 35286451200.0)


def tanh(x: Lanes) -> Lanes:
    x = x.clip(-TANH_LIMIT, TANH_LIMIT)
    square = x * x
    u = x * square.polynomial(TANH_ABOVE) / square.polynomial(TANH_BELOW)
    return u / u.times_plus(u, 0.25)


def _expm1_near_zero(r: Lanes) -> Lanes:
    """Taylor's series, for |r| up to ½ ln 2."""
    return (r * r).times_plus(r.polynomial([1 / math.factorial(n) for n in range(7, 1, -1)]), r)


@shared
def exp(x: Lanes) -> Lanes:
    """2ⁿ exp r, where x = n ln 2 + r."""
    x = x.clip(-104, 89)  # beyond these it is 0 and infinite
    shifted = x.times_plus(1 / math.log(2), ROUNDER)
    n = shifted - ROUNDER
    result = _expm1_near_zero(n.times_plus(-LN2_LOW, n.times_plus(-LN2_HIGH, x))) + 1
    power = shifted.bits_as(INT32) - x.like(ROUNDER).bits_as(INT32)
    half = power >> 1
    for part in (half, power - half):  # 2ⁿ itself may be out of range
        result *= ((part + EXPONENT_BIAS) << MANTISSA_BITS).bits_as(FLOAT32)
    return result


@shared
def expm1(x: Lanes) -> Lanes:
    return (exp(x) - 1).unless(abs(x) < math.log(2) / 2, _expm1_near_zero(x)).unless(x.equals(0), x)


def logistic(x: Lanes) -> Lanes:
    return x.like(1) / (exp(-x) + 1)


@shared
def log(x: Lanes) -> Lanes:
    """n ln 2 + 2 atanh(f / (2 + f)), where x = 2ⁿ (1 + f), and 1 + f is within √2 of 1."""
    bits = x.bits_as(INT32)
    power = (bits - x.like(math.sqrt(0.5)).bits_as(INT32)) >> MANTISSA_BITS
    f, n = (bits - (power << MANTISSA_BITS)).bits_as(FLOAT32) - 1, power.to(FLOAT32)
    s = f / (f + 2)
    square = s * s
    small = s.times_plus(square.times_plus(square.polynomial((2 / 9, 2 / 7, 2 / 5, 2 / 3)), -f), f)
    result = n.times_plus(LN2_HIGH, n.times_plus(LN2_LOW, small))
    return result.unless(~(x < math.inf), x).unless(x < TINY, -math.inf).unless(x < 0, math.nan)


@shared
def log1p(x: Lanes) -> Lanes:
    """The second term restores what rounding took from 1 + x."""
    u = x + 1
    lost = ((x - (u - 1)) / u).unless(u.equals(0) | u.equals(math.inf), 0)
    return (log(u) + lost).unless(u.equals(1), x)


@shared
def erf_inv(x: Lanes) -> Lanes:
    w = -log1p(x * -x)
    centre = (w - 2.5).polynomial(ERF_INV_CENTRE)
    tails = (w.intrinsic("sqrt") - 3).polynomial(ERF_INV_TAILS)
    return x * tails.unless(w < 5, centre).unless(abs(x).equals(1), math.inf)
