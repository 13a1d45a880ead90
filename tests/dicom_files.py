"""DICOM files written from the standard, without Positra's own writers."""

import tarfile
from copy import deepcopy

import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset

FRAME, STUDY = "1.2.3.400", "1.2.3.500"
AXIAL = (1, 0, 0, 0, 1, 0)
HALF_LIFE_S, DOSE_BQ, WEIGHT_KG = 6586.2, 300e6, 75.0
# Bq/mL at SUV 1, an hour after injection.
UNIT_BQML = DOSE_BQ * 0.5 ** (3600 / HALF_LIFE_S) / (1000 * WEIGHT_KG)
IDENTITY = {"PatientName": "Zebedee^Quill", "PatientID": "MRN778812", "PatientBirthDate": "19570314"}
IDENTITY |= {"StudyDate": "20240229", "AccessionNumber": "ACC55123", "InstitutionName": "Quillhaven"}
_CLASSES = {"PT": uid.PositronEmissionTomographyImageStorage, "CT": uid.CTImageStorage, "MR": uid.MRImageStorage}


def unpack(path, folder):
    with tarfile.open(path) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(folder)
    return folder


def item(**attributes):
    return changed(Dataset(), attributes)


def changed(dataset, attributes):
    """Set attributes by keyword, or private ones by tag as (VR, value). None removes one."""
    for name, value in attributes.items():
        if value is None:
            dataset.pop(name, None)
        elif isinstance(name, int):
            dataset.add_new(name, *value)
        else:
            setattr(dataset, name, value)
    return dataset


def save(dataset, path, syntax=uid.ExplicitVRLittleEndian):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(path, enforce_file_format=True)
    return path


def decimals(values):
    return [f"{value:.9g}" for value in np.ravel(values)]


def positions(shape, orientation=AXIAL, spacing=(4.0, 3.0, 5.0), origin=(-30.0, -20.0, 10.0)):
    """The LPS place of every voxel, as columns by rows by slices by 3. `spacing` is in that order."""
    across, down = np.reshape(orientation, (2, 3))
    steps = np.array([across, down, np.cross(across, down)]) * np.array(spacing)[:, None]
    return np.moveaxis(np.indices(shape), 0, -1) @ steps + origin


def image_header(modality, rows, columns):
    return item(
        **IDENTITY,
        SOPClassUID=_CLASSES[modality],
        Modality=modality,
        StudyInstanceUID=STUDY,
        SeriesInstanceUID=uid.generate_uid(),
        FrameOfReferenceUID=FRAME,
        StudyID="1",
        StudyTime="105500",
        ReferringPhysicianName="",
        SeriesNumber=3,
        Manufacturer="Acme",
        PatientWeight=WEIGHT_KG,
        PatientSize=1.8,
        PatientSex="F",
        Rows=rows,
        Columns=columns,
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        BitsAllocated=16,
        BitsStored=16,
        HighBit=15,
        PixelRepresentation=1,
    )


def injection(**changes):
    record = item(
        RadiopharmaceuticalStartTime="100000", RadionuclideTotalDose=DOSE_BQ, RadionuclideHalfLife=HALF_LIFE_S
    )
    return [changed(record, changes)]


def write_series(
    folder, values, *, modality="PT", header=None, drug=None, each=None, prefix="", syntax=None, **geometry
):
    """One file for each slice of `values` (columns, rows, slices), each with its own slope, in shuffled order.

    PET is in Bq/mL, injected at 10:00 and corrected to its start at 11:00. `each` gives changes by slice.
    """
    places, spacing = positions(values.shape, **geometry), geometry.get("spacing", (4.0, 3.0, 5.0))
    common = image_header(modality, values.shape[1], values.shape[0])
    common.update(
        item(SeriesDate="20240229", AcquisitionDate="20240229", SeriesTime="110000", AcquisitionTime="110000")
    )
    if modality == "PT":
        common.update(item(Units="BQML", DecayCorrection="START", CorrectedImage=["ATTN", "DECY"]))
        common.update(item(ActualFrameDuration=120000, RadiopharmaceuticalInformationSequence=injection(**drug or {})))
    for number, k in enumerate(np.random.default_rng(0).permutation(values.shape[2])):
        intercept = -1024 * (modality == "CT")
        slope = float(f"{max(np.abs(values[..., k] - intercept).max(), 1e-6) / 32000:.6g}")
        plane = changed(
            deepcopy(common),
            {
                "SOPInstanceUID": uid.generate_uid(),
                "InstanceNumber": number,
                "ImagePositionPatient": decimals(places[0, 0, k]),
                "ImageOrientationPatient": decimals(geometry.get("orientation", AXIAL)),
                "PixelSpacing": [spacing[1], spacing[0]],
                "SliceThickness": spacing[2],
                "RescaleSlope": slope,
                "RescaleIntercept": intercept,
                "PixelData": np.rint((values[..., k].T - intercept) / slope).astype("<i2").tobytes(),
            },
        )
        changed(plane, (header or {}) | (each(k) if each else {}))
        save(plane, folder / f"{prefix}{number:04d}_{k}", syntax or uid.ExplicitVRLittleEndian)
    return folder


def write_structures(path, structures, frame=FRAME):
    """An RTSTRUCT from lists of LPS polygons by name."""
    dataset = item(**IDENTITY, SOPClassUID=uid.RTStructureSetStorage, SOPInstanceUID=uid.generate_uid())
    dataset.update(item(Modality="RTSTRUCT", StudyInstanceUID=STUDY, StructureSetROISequence=[], ROIContourSequence=[]))
    for number, (name, polygons) in enumerate(structures.items(), 1):
        dataset.StructureSetROISequence.append(
            item(ROINumber=number, ROIName=name, ReferencedFrameOfReferenceUID=frame)
        )
        contours = [item(ContourGeometricType="CLOSED_PLANAR", ContourData=decimals(points)) for points in polygons]
        dataset.ROIContourSequence.insert(0, item(ReferencedROINumber=number, ContourSequence=contours))
    return save(dataset, path, uid.ImplicitVRLittleEndian)


def rectangle(places, columns, rows, k):
    """A polygon around these inclusive ranges of voxels of slice `k`."""
    origin = places[0, 0, k]
    across, down = places[1, 0, k] - origin, places[0, 1, k] - origin
    (left, right), (top, bottom) = np.add(columns, [-0.5, 0.5]), np.add(rows, [-0.5, 0.5])
    return [origin + i * across + j * down for i, j in ((left, top), (right, top), (right, bottom), (left, bottom))]


def write_dose(path, dose_of, shape=(30, 30, 20), offsets=None, **changes):
    """An axial RTDOSE with 2 mm pixels, whose dose is a function of LPS position."""
    offsets = 3.0 * np.arange(shape[2]) if offsets is None else np.asarray(offsets, float)
    places = positions((*shape[:2], len(offsets)), spacing=(2, 2, 0), origin=(-30, -25, 0))
    places[..., 2] = offsets
    dataset = image_header("CT", shape[1], shape[0])
    dataset.update(
        item(
            SOPClassUID=uid.RTDoseStorage,
            SOPInstanceUID=uid.generate_uid(),
            Modality="RTDOSE",
            NumberOfFrames=len(offsets),
            ImagePositionPatient=decimals(places[0, 0, 0]),
            ImageOrientationPatient=list(AXIAL),
            PixelSpacing=[2, 2],
            GridFrameOffsetVector=decimals(offsets),
            PixelRepresentation=0,
            DoseUnits="GY",
            DoseType="PHYSICAL",
            DoseSummationType="PLAN",
            DoseGridScaling=0.002,
            PixelData=np.rint(dose_of(*np.moveaxis(places, -1, 0)).T / 0.002).astype("<u2").tobytes(),
        )
    )
    return save(changed(dataset, changes), path)
