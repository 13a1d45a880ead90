"""Writing RTDOSE and RTSTRUCT."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.metadata import version
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import uid
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.tag import Tag

from positra.core.errors import InputError, MaskError
from positra.core.typing import Array, Mask
from positra.core.volume import Volume
from positra.image.grids import box_affine, moved_patch, reoriented, share_within, transform
from positra.image.smoothing import bounding_box
from positra.image.tracing import trace
from positra.io.dicom import LPS, Header, frame_digest, read_object, reading
from positra.io.dicom_series import Series, open_series
from positra.io.dicom_structures import frame_uid
from positra.io.dose import PRESCRIPTION
from positra.io.volumes import check_frame, is_nifti

# DICOM requires these to be present, and lets them be empty.
_IDENTITY = ("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "StudyDate", "StudyTime", "StudyID")
_IDENTITY += ("AccessionNumber", "ReferringPhysicianName")  # type: ignore[assignment]
_GY_PER_STEP = 1e-6
_COLOURS = ([200, 55, 45], [31, 95, 168], [27, 138, 107], [217, 147, 13])
_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"


@dataclass(frozen=True)
class Source:
    """The DICOM data that new objects belong with: a file of them, their frame of reference, and any images."""

    header: Header | None = None
    frame: str = ""
    series: Series | None = None


def find_source(pet: Volume, images: Path | None, mask: Path, *, modality: str | None = None) -> Source:
    """The series at `images`, or else the mask's file if that is DICOM, checked to share the PET's frame."""
    if images is None and is_nifti(mask):
        return Source()
    with reading(images or mask):
        series = open_series(images, modality=modality, partial=True) if images else None
        header = series.planes[0] if series else read_object(mask, "RTSTRUCT", "SEG")
        frame = frame_uid(header)
    check_frame(images or mask, pet, frame_digest(frame))
    return Source(header, frame, series)


def encode_prescription(
    dose: Volume, structures: Mapping[str, Mask], source: Source, *, identify: bool = False
) -> tuple[bytes, bytes]:
    """The files of an RTDOSE, and of an RTSTRUCT of masks on the dose's grid.

    They carry the source's UIDs. Its names, IDs and dates are copied only if `identify` is set. New UIDs follow
    from the content, so the same input gives the same files.
    """
    if identify and source.header is None:
        raise InputError("--identify copies from DICOM, and no input is DICOM. Give the series with --dicom.")
    content = hashlib.sha256(dose.data[dose.data > 0].tobytes() + dose.affine.tobytes())
    for name, mask in structures.items():
        content.update(name.encode() + np.packbits(mask).tobytes())
    linked = source.header.text("SOPInstanceUID") if source.header else ""
    seed = f"{content.hexdigest()} {source.frame} {linked} {identify}"
    source = replace(source, frame=source.frame or _uid(seed, "frame"))
    with reading(source.header.path if source.header else Path()):
        first = _common("RTDOSE", uid.RTDoseStorage, source, seed, identify)
        second = _common("RTSTRUCT", uid.RTStructureSetStorage, source, seed, identify)
    _add_dose(first, dose, seed)
    _add_structures(second, {name: Volume(mask, dose.affine) for name, mask in structures.items()}, source)
    return _encoded(first), _encoded(second)


def _uid(*parts: str) -> str:
    return f"2.25.{int(hashlib.sha256(' '.join(parts).encode()).hexdigest()[:32], 16)}"


def _item(**attributes: Any) -> Dataset:
    item = Dataset()
    for keyword, value in attributes.items():
        setattr(item, keyword, value)
    return item


def _decimals(values: Array) -> list[str]:
    return [f"{value + 0.0:.9g}" for value in np.ravel(values).tolist()]


def _common(modality: str, sop_class: str, source: Source, seed: str, identify: bool) -> Dataset:
    header = source.header
    return _item(
        **{name: header.text(name) if identify and header else "" for name in _IDENTITY},
        SpecificCharacterSet="ISO_IR 192",
        SOPClassUID=sop_class,
        SOPInstanceUID=_uid(seed, modality),
        StudyInstanceUID=(header and header.text("StudyInstanceUID")) or _uid(seed, "study"),
        SeriesInstanceUID=_uid(seed, modality, "series"),
        FrameOfReferenceUID=source.frame,
        PositionReferenceIndicator="",
        Modality=modality,
        SeriesNumber=None,
        InstanceNumber=1,
        SeriesDescription=PRESCRIPTION,
        OperatorsName="",
        Manufacturer="Positra",
        SoftwareVersions=version("positra"),
    )


def _add_dose(dataset: Dataset, dose: Volume, seed: str) -> None:
    dose = reoriented(dose, "LPS")
    if dose.shape[2] < 2:  # one plane would not state its thickness
        dose = replace(dose, data=np.pad(dose.data, ((0, 0), (0, 0), (0, 1))))
    directions = dose.affine[:3, :3] * LPS[:, None] / dose.voxel_mm
    if np.abs(directions.T @ directions - np.eye(3)).max() > 1e-3:
        raise InputError("the image's grid is sheared, which RTDOSE cannot hold. Resample it to a rectangular grid.")
    dataset.update(
        _item(
            ImagePositionPatient=_decimals(dose.affine[:3, 3] * LPS),
            ImageOrientationPatient=_decimals(directions[:, :2].T),
            PixelSpacing=_decimals(dose.voxel_mm[1::-1]),
            SliceThickness=None,
            GridFrameOffsetVector=_decimals(np.arange(dose.shape[2]) * dose.voxel_mm[2]),
            FrameIncrementPointer=Tag("GridFrameOffsetVector"),
            NumberOfFrames=dose.shape[2],
            Rows=dose.shape[1],
            Columns=dose.shape[0],
            SamplesPerPixel=1,
            PhotometricInterpretation="MONOCHROME2",
            BitsAllocated=32,
            BitsStored=32,
            HighBit=31,
            PixelRepresentation=0,
            DoseUnits="GY",
            DoseType="PHYSICAL",
            DoseComment=PRESCRIPTION,
            DoseGridScaling=f"{_GY_PER_STEP:f}",
            DoseSummationType="PLAN",
            # The standard wants a plan to be named, although there is none.
            ReferencedRTPlanSequence=[_reference(uid.RTPlanStorage, _uid(seed, "plan"))],
        )
    )
    dataset.add_new(
        "PixelData", "OW", b"".join(np.rint(plane / _GY_PER_STEP).astype("<u4").tobytes() for plane in dose.data.T)
    )


def _reference(sop_class: str, instance: str) -> Dataset:
    return _item(ReferencedSOPClassUID=sop_class, ReferencedSOPInstanceUID=instance)


def _image_reference(plane: Header) -> Dataset:
    item = _reference(plane.text("SOPClassUID"), plane.text("SOPInstanceUID"))
    if len(plane.layers) > 1:
        item.ReferencedFrameNumber = plane.frame + 1
    return item


def _add_structures(dataset: Dataset, structures: Mapping[str, Volume], source: Source) -> None:
    frame, images = _item(FrameOfReferenceUID=source.frame), []
    if series := source.series:
        with reading(series.path):
            images = [_image_reference(plane) for plane in series.planes[: series.shape[2]]]
            study = _reference(_STUDY_CLASS, dataset.StudyInstanceUID)
            listing = _item(SeriesInstanceUID=series.planes[0].text("SeriesInstanceUID"), ContourImageSequence=images)
        study.RTReferencedSeriesSequence, frame.RTReferencedStudySequence = [listing], [study]
    dataset.update(
        _item(
            StructureSetLabel="Research only",
            StructureSetDescription=PRESCRIPTION,
            StructureSetDate="",
            StructureSetTime="",
            ApprovalStatus="UNAPPROVED",
            ReferencedFrameOfReferenceSequence=[frame],
            StructureSetROISequence=[],
            ROIContourSequence=[],
            RTROIObservationsSequence=[],
        )
    )
    for number, (name, mask) in enumerate(structures.items(), 1):
        roi = _item(ROINumber=number, ROIName=name, ROIGenerationAlgorithm="AUTOMATIC")
        roi.ReferencedFrameOfReferenceUID = source.frame
        drawn = _item(ReferencedROINumber=number, ROIDisplayColor=_COLOURS[(number - 1) % len(_COLOURS)])
        drawn.ContourSequence = _contours(mask, series, images)
        kind = _item(
            ObservationNumber=number, ReferencedROINumber=number, RTROIInterpretedType="GTV", ROIInterpreter=""
        )
        dataset.StructureSetROISequence.append(roi)
        dataset.ROIContourSequence.append(drawn)
        dataset.RTROIObservationsSequence.append(kind)


def _contours(mask: Volume, series: Series | None, images: list[Dataset]) -> list[Dataset]:
    """Contours on the slices of the series, where planning systems expect them; without one, on axial slices."""
    mask, first = reoriented(mask, "LPS"), 0
    if series:
        patch = moved_patch(mask.data, mask.affine, series.shape[:3], series.affine)
        if share_within(mask, series.shape[:3], series.affine) < 1:
            raise MaskError(f"{series.path}: the series does not cover the target. Give one that does with --dicom.")
        if patch is None:
            return []
        mask, first = Volume(patch.inside, box_affine(series.affine, patch.box)), patch.box[2].start
    contours = []
    for k in np.flatnonzero(mask.data.any(axis=(0, 1))):
        box = bounding_box(mask.data[:, :, k, None])
        for polygon in trace(mask.data[:, :, k][box[:2]]):
            points = transform(box_affine(mask.affine, box), np.c_[polygon, np.full(len(polygon), k)]) * LPS
            contour = _item(ContourGeometricType="CLOSED_PLANAR", NumberOfContourPoints=len(points))
            # As bytes, since pydicom would make and check an object for every number.
            text = "\\".join(_decimals(points.round(5)))
            value, tag = (text + " " * (len(text) % 2)).encode(), Tag("ContourData")
            contour[tag] = RawDataElement(tag, "DS", len(value), value, 0, True, True)
            contour.set_original_encoding(True, True, "iso8859")
            if images:
                contour.ContourImageSequence = [images[first + k]]
            contours.append(contour)
    return contours


def _encoded(dataset: Dataset) -> bytes:
    """In implicit VR, since explicit VR limits a contour to 64 kB."""
    dataset.file_meta, stream = FileMetaDataset(), BytesIO()
    dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    dataset.save_as(stream, enforce_file_format=True)
    return stream.getvalue()
