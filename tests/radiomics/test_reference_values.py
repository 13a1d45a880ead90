import ibsi
import pytest

from positra.radiomics.features import extract_features


@pytest.fixture(scope="module")
def oncology(public_data):
    return public_data / "oncology"


def test_digital_phantom_gives_all_482_values(oncology):
    found = extract_features(*ibsi.phantom(oncology / "ibsi1_digital"), ibsi.DIGITAL)
    assert ibsi.compare(found, oncology / "ibsi1_digital") == (482, {})


@pytest.mark.parametrize(("name", "count"), [("A", 346), ("B", 346), ("C", 210), ("D", 210), ("E", 210)])
def test_ct_configurations_are_within_tolerance(oncology, name, count):
    found = extract_features(*ibsi.phantom(oncology / "ibsi1_ct", "HU"), ibsi.CONFIGURATIONS[name])
    assert ibsi.compare(found, oncology / "ibsi1_ct", name) == (count, {})


def test_response_maps_are_within_one_percent_of_their_range(oncology, tmp_path):
    ibsi.unpack_maps(oncology, tmp_path)
    errors = {test: ibsi.map_error(tmp_path, test) for test in ibsi.MAPS}
    assert len(errors) == 27
    assert max(errors.values()) <= 0.01, errors


@pytest.mark.parametrize("name", "AB")
def test_features_of_filtered_ct_are_within_tolerance(oncology, name):
    assert ibsi.compare_filtered(oncology, name) == (126, {})
