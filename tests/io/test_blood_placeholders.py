import pytest

from positra import Frames, InputError, load_blood

FRAMES = Frames.from_durations([5] * 12, radionuclide="C11")


@pytest.mark.parametrize(("scale", "placeholder"), [(1, 0), (1, 1), (100, 100)])
def test_a_placeholder_among_parent_fractions_is_refused(tmp_path, scale, placeholder):
    fractions = [scale, 0.9 * scale, 0.6 * scale, placeholder, 0.3 * scale]
    rows = zip([30, 300, 900, 1800, 3600], [90, 20, 10, 6, 4], fractions, strict=True)
    path = tmp_path / "blood.tsv"
    header = "time\tplasma_radioactivity\tmetabolite_parent_fraction\n"
    path.write_text(header + "".join("\t".join(map(str, row)) + "\n" for row in rows))
    with pytest.raises(InputError, match=r"line 5: .* Write n/a"):
        load_blood(path, FRAMES, unit="kBq/mL")
