"""IBSI-2's filters. Those that separate are applied as one matrix product for each axis."""

from __future__ import annotations

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import MISSING, dataclass, fields
from functools import reduce
from itertools import permutations, product
from typing import Any, ClassVar, Literal, NoReturn

import numpy as np

from positra.core.chunks import run_chunks, serial_blas
from positra.core.errors import InputError
from positra.core.typing import Array
from positra.image.smoothing import apply_filter

_PADDING = {"mirror": "symmetric", "nearest": "edge", "periodic": "wrap", "zero": "constant"}
_LAWS = {
    "L3": (1, 2, 1),
    "E3": (-1, 0, 1),
    "S3": (-1, 2, -1),
    "L5": (1, 4, 6, 4, 1),
    "E5": (-1, -2, 0, 2, 1),
    "S5": (-1, 0, 2, 0, -1),
    "W5": (-1, 2, 0, -2, 1),
    "R5": (1, -4, 6, -4, 1),
}
_MAX_REACH = 256
Pooling = Literal["none", "mean", "max"]


@dataclass(frozen=True, kw_only=True)
class Filter(ABC):
    """A filter, with the way in which the image is continued beyond its edge."""

    kind: ClassVar[str]
    boundary: str = "mirror"

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            choices = {"boundary": tuple(_PADDING), "pooling": ("none", "mean", "max"), "dimensions": (2, 3)}
            choices |= {"planes": (1, 3)}
            if value not in choices.get(field.name, (value,)):
                self._refuse(field.name, " or ".join(map(str, choices[field.name])))
            may_be_zero = field.name in ("energy", "theta_deg", "step_deg")
            if not isinstance(value, str) and not (math.isfinite(value) and (value > 0 or (may_be_zero and not value))):
                self._refuse(field.name, "a positive number")

    def _refuse(self, name: str, wanted: str) -> NoReturn:
        raise InputError(f"the {self.kind} filter's {name} is {getattr(self, name)!r}. Give {wanted}.")

    @property
    def name(self) -> str:
        """What starts its columns: the kind, then the settings that are not defaults.

        Examples
        --------
        >>> LaplacianOfGaussian(sigma_mm=1.5).name
        'log-1p5'
        """
        words = [self.kind]
        for field in sorted(fields(self), key=lambda field: field.default is not MISSING):
            if (value := getattr(self, field.name)) != field.default:
                text = value if isinstance(value, str) else f"{value:g}"
                words.append(text if field.default is MISSING else field.name.split("_")[0] + text)
        return "-".join(words).replace(".", "p")

    @abstractmethod
    def reach(self, spacing: Array) -> Array | int:
        """How many voxels to each side a response depends on."""

    @abstractmethod
    def _respond(self, image: Array, spacing: Array) -> Array: ...

    def margin_mm(self, spacing: Array) -> float:
        """The surroundings that a lesion needs. A periodic image is needed whole."""
        if np.max(reach := self.reach(spacing)) > _MAX_REACH:
            raise InputError(
                f"the filter {self.name} reaches {np.max(reach):,.0f} voxels, over the limit of {_MAX_REACH}. "
                "Give a smaller filter or larger voxels."
            )
        return math.inf if self.boundary == "periodic" else float(np.max(reach * spacing))

    def apply(self, image: Array, spacing: Array) -> Array:
        """The response to a finite image of shape (z, y, x), whose voxel sizes in mm are in that order."""
        self.margin_mm(spacing := np.asarray(spacing, float))
        with serial_blas():
            return self._respond(np.ascontiguousarray(image, float), spacing).astype(np.float32, "C")

    def _matrix(self, size: int, taps: Array) -> Array:
        """Convolution along one axis with an odd number of taps."""
        padded = np.pad(np.eye(size), ((len(taps) // 2,) * 2, (0, 0)), _PADDING[self.boundary])  # type: ignore[call-overload]
        return sum(tap * padded[i : i + size] for i, tap in enumerate(taps[::-1]) if tap)  # type: ignore[return-value]

    def _separable(self, image: Array, taps: Sequence[Sequence[Array]]) -> Array:
        """Convolve with each of the kernels for x in turn, then those for y and, if there are any, for z."""
        matrices = [
            reduce(np.matmul, [self._matrix(size, one) for one in chain[::-1]])
            for size, chain in zip(image.shape[::-1], taps, strict=False)
        ]
        return apply_filter(image, matrices[::-1]) if len(taps) == 3 else matrices[1] @ image @ matrices[0].T

    def _pooled(self, image: Array, taps: Sequence[Sequence[Array]], pooling: Pooling) -> Array:
        """The mean or largest response over the 4 or 24 right-angle rotations of a separable filter."""
        if pooling == "none":
            return self._separable(image, taps)
        turned: dict[bytes, tuple[list[list[Array]], int]] = {}
        for order, signs in product(permutations(range(len(taps))), product((1, -1), repeat=len(taps))):
            if np.linalg.det(np.eye(len(taps))[list(order)] * signs) > 0:
                one = [[kernel[::sign] for kernel in taps[axis]] for axis, sign in zip(order, signs, strict=True)]
                key = b"|".join(kernel.tobytes() for chain in one for kernel in chain)
                turned[key] = (one, turned.get(key, (one, 0))[1] + 1)  # a symmetric filter repeats itself
        if pooling == "max":
            return reduce(np.maximum, (self._separable(image, one) for one, _ in turned.values()))
        total = sum(count for _, count in turned.values())
        return reduce(np.add, (self._separable(image, one) * (count / total) for one, count in turned.values()))

    def _mean(self, image: Array, size: int, dimensions: int) -> Array:
        return self._separable(image, [[np.full(size, 1 / size)]] * dimensions)


@dataclass(frozen=True, kw_only=True)
class MeanFilter(Filter):
    """The mean of a cube, or of a square within each slice, `size` voxels wide."""

    kind = "mean"
    size: int
    dimensions: int = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.size % 2 != 1:
            self._refuse("size", "an odd number of voxels")

    def reach(self, spacing: Array) -> int:
        return self.size // 2

    def _respond(self, image: Array, spacing: Array) -> Array:
        return self._mean(image, self.size, self.dimensions)


@dataclass(frozen=True, kw_only=True)
class LaplacianOfGaussian(Filter):
    """Cut off at `cutoff` sigmas. As in IBSI-2, derivatives are per voxel, of the smallest side if they differ."""

    kind = "log"
    sigma_mm: float
    cutoff: float = 4.0
    dimensions: int = 3

    def reach(self, spacing: Array) -> Array:
        return np.floor(self.cutoff * self.sigma_mm / spacing + 0.5)

    def _respond(self, image: Array, spacing: Array) -> Array:
        bells, curvatures, steps = [], [], spacing[::-1][: self.dimensions]
        for step, reach in zip(steps, self.reach(spacing)[::-1], strict=False):
            x = np.arange(-reach, reach + 1) * step / self.sigma_mm
            bells.append(np.exp(-(x**2) / 2) * step / (self.sigma_mm * math.sqrt(2 * math.pi)))
            curvatures.append(bells[-1] * (x**2 - 1) * (steps.min() / self.sigma_mm) ** 2)
        axes = range(self.dimensions)
        terms = ([[(curvatures if axis == curved else bells)[axis]] for axis in axes] for curved in axes)
        return reduce(np.add, (self._separable(image, taps) for taps in terms))


@dataclass(frozen=True, kw_only=True)
class Laws(Filter):
    """Laws' kernels for x, y and, in 3D, z, such as "E5L5S5". `energy` is the reach in voxels of a mean of sizes."""

    kind = "laws"
    kernels: str
    pooling: Pooling = "none"
    energy: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not re.fullmatch(f"({'|'.join(_LAWS)}){{2,3}}", self.kernels):
            self._refuse("kernels", f"two or three of {', '.join(_LAWS)}, as in E5L5S5")

    def reach(self, spacing: Array) -> int:
        return 2 + self.energy

    def _respond(self, image: Array, spacing: Array) -> Array:
        taps = [[np.divide(_LAWS[name], np.linalg.norm(_LAWS[name]))] for name in re.findall("..", self.kernels)]
        response = self._pooled(image, taps, self.pooling)
        return self._mean(np.abs(response), 2 * self.energy + 1, len(taps)) if self.energy else response


@dataclass(frozen=True, kw_only=True)
class Wavelet(Filter):
    """A band of the undecimated transform by a wavelet of PyWavelets: L or H for x, y and, in 3D, z."""

    kind = "wavelet"
    family: str
    bands: str
    level: int = 1
    pooling: Pooling = "none"

    def __post_init__(self) -> None:
        import pywt

        super().__post_init__()
        if self.family not in pywt.wavelist(kind="discrete"):
            self._refuse("family", "a discrete wavelet, such as haar, db2, sym4 or coif1")
        if not re.fullmatch("[LH]{2,3}", self.bands):
            self._refuse("bands", "L or H for each of two or three axes, as in LLH")
        if self.level > 8:
            self._refuse("level", "1 to 8")

    def _chain(self, band: str) -> list[Array]:
        """The kernel of each level: the taps spread out by zeros, and filled up at the end to an odd number."""
        import pywt

        wavelet, chain = pywt.Wavelet(self.family), []
        for level in range(self.level):
            taps = wavelet.dec_hi if band == "H" and level == self.level - 1 else wavelet.dec_lo
            chain.append(np.zeros(len(taps) * 2**level + 1))
            chain[-1][: -1 : 2**level] = taps
        return chain

    def reach(self, spacing: Array) -> int:
        return sum(len(taps) // 2 for taps in self._chain("L"))

    def _respond(self, image: Array, spacing: Array) -> Array:
        return self._pooled(image, [self._chain(band) for band in self.bands], self.pooling)


@dataclass(frozen=True, kw_only=True)
class Gabor(Filter):
    """The modulus of a 2D Gabor filter at `theta_deg`, or its mean over steps of `step_deg`, in 1 or 3 planes."""

    kind = "gabor"
    sigma_mm: float
    wavelength_mm: float
    gamma: float = 1.0
    theta_deg: float = 0.0
    step_deg: float = 0.0
    planes: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.step_deg and not 5 <= self.step_deg <= 180:
            self._refuse("step_deg", "5 to 180")

    def reach(self, spacing: Array) -> Array:
        return np.ceil(4 * self.sigma_mm / min(self.gamma, 1) / spacing)

    def _respond(self, image: Array, spacing: Array) -> Array:
        # Half a turn gives the complex conjugate, which has the same modulus.
        angles = self.theta_deg + (np.arange(0, 360 - 1e-6, self.step_deg) if self.step_deg else np.zeros(1))
        angles, counts = np.unique(angles.round(6) % 180, return_counts=True)
        total = np.zeros_like(image)
        for axis in range(self.planes):
            stack, out = np.moveaxis(image, axis, 0), np.moveaxis(total, axis, 0)
            self._add(stack, out, np.delete(spacing, axis), np.radians(angles), counts / counts.sum() / self.planes)
        return total

    def _add(self, stack: Array, out: Array, spacing: Array, angles: Array, shares: Array) -> None:
        from scipy import fft

        reach, sizes = self.reach(spacing).astype(int), stack.shape[1:]
        y, x = np.meshgrid(*(np.arange(-r, r + 1) * step for r, step in zip(reach, spacing)), indexing="ij")  # noqa: B905
        shape, spectra = [fft.next_fast_len(int(n + 2 * r)) for n, r in zip(sizes, reach, strict=True)], []
        for angle in angles:
            along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
            envelope = (along**2 + (self.gamma * across) ** 2) / (2 * self.sigma_mm**2)
            spectra.append(fft.fft2(np.exp(2j * np.pi * along / self.wavelength_mm - envelope), shape))
        valid = (slice(None), *(slice(2 * r, 2 * r + n) for n, r in zip(sizes, reach, strict=True)))

        def filter_slices(part: slice) -> None:
            padded = np.pad(stack[part], [(0, 0), *((r, r) for r in reach)], _PADDING[self.boundary])  # type: ignore[call-overload]
            spectrum = fft.fft2(padded, shape)
            for kernel, share in zip(spectra, shares, strict=True):
                out[part] += share * np.abs(fft.ifft2(spectrum * kernel, overwrite_x=True)[valid])

        run_chunks(filter_slices, len(stack), size=4, step="Gabor filter")


FILTERS: dict[str, Any] = {kind.kind: kind for kind in (MeanFilter, LaplacianOfGaussian, Laws, Gabor, Wavelet)}


def parse_filter(text: str) -> Filter:
    """A filter from its kind and settings, as on the command line. A setting's unit may be left off its name.

    Examples
    --------
    >>> parse_filter("log:sigma=3,dimensions=2").name
    'log-3-dimensions2'
    """
    name, _, settings = text.partition(":")
    if (kind := FILTERS.get(name.strip().lower())) is None:
        raise InputError(f"the filter {name!r} is unknown. Choose from {', '.join(FILTERS)}, as in log:sigma=3.")
    known, chosen = {field.name.split("_")[0]: field for field in fields(kind)}, {}
    usage = f"Give {kind.kind}:NAME=VALUE,NAME=VALUE with names from {', '.join(known)}."
    for setting in filter(None, settings.split(",")):
        key, _, value = (part.strip() for part in setting.partition("="))
        try:
            field = known.get(key) or {field.name: field for field in known.values()}[key]
            chosen[field.name] = {"int": int, "float": float}.get(str(field.type), str)(value)
        except (KeyError, ValueError):
            raise InputError(f"{setting!r} is not a setting of the {kind.kind} filter. {usage}") from None
    if lacking := [key for key, field in known.items() if field.default is MISSING and field.name not in chosen]:
        raise InputError(f"the {kind.kind} filter lacks its {' and '.join(lacking)}. {usage}")
    return kind(**chosen)
