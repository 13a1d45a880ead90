"""The 140 features by Pictologics. As a script, for each patient in a folder, without importing Positra."""

import sys
from pathlib import Path

from pictologics.features import calculate_all_texture_features, calculate_intensity_features
from pictologics.features.morphology import calculate_morphology_features
from pictologics.loader import Image, load_image
from pictologics.preprocessing import apply_mask, discretise_image


def peer(image: Image, mask: Image) -> dict[str, float]:
    levels = discretise_image(image, "FBN", roi_mask=mask, n_bins=32)
    found = calculate_intensity_features(apply_mask(image, mask)) | calculate_morphology_features(mask, image)
    return found | calculate_all_texture_features(levels.array, mask.array, 32)


if __name__ == "__main__":
    for patient in Path(sys.argv[1]).iterdir():
        peer(*(load_image(str(patient / f"PET_{name}.nii.gz")) for name in ("image", "mask")))
