"""From a photograph and its landmarks to the stored frame. NumPy and OpenCV only."""

import cv2
import numpy as np

from ifr_jax.geometry.template import FACE_SIZE, FIVE_POINTS, five_points

Box = tuple[int, int, int, int]  # left, top, width and height, in a picture's pixels

_OVAL_CENTRE, _OVAL_RADII = np.array([56.0, 60.0]), np.array([39.0, 51.0])  # of a face on the template


def fit_similarity(landmarks: np.ndarray) -> np.ndarray:
    """The least-squares similarity (..., 2, 3) from 5 or 68 `landmarks` (..., L, 2) to the template."""
    # On the complex plane a similarity is a line, z -> slope * z + shift, and cannot reflect.
    source, target = five_points(landmarks) @ np.array([1, 1j]), FIVE_POINTS @ np.array([1, 1j])
    centre = source.mean(-1)
    spokes = source - centre[..., None]
    slope = spokes.conj() @ target / np.maximum((np.abs(spokes) ** 2).sum(-1), 1e-12)
    columns = np.stack([slope, 1j * slope, target.mean() - slope * centre], -1)
    return np.stack([columns.real, columns.imag], -2)


def transform(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """`points` (..., P, 2) under the affine `matrix` (..., 2, 3)."""
    return (points @ matrix[..., :2].mT + matrix[..., None, :, 2]).astype(np.float32)


def misfit(landmarks: np.ndarray) -> np.ndarray:
    """The root mean square distance of the fitted five points from the template: 3 pixels for most faces."""
    errors = transform(fit_similarity(landmarks), five_points(landmarks)) - FIVE_POINTS
    return np.sqrt((errors**2).sum(-1).mean(-1))


def is_aligned(landmarks: np.ndarray, tolerance: float = 1) -> bool:
    """Whether aligning would move none of the five points by more than `tolerance` pixels."""
    points = five_points(landmarks)
    return bool(np.abs(transform(fit_similarity(points), points) - points).max() <= tolerance)


def face_box(landmarks: np.ndarray, image: np.ndarray) -> Box:
    """The part of the picture that holds the face, from forehead to chin, however it is turned."""
    back = cv2.invertAffineTransform(fit_similarity(landmarks))
    centre, reach = back[:, :2] @ _OVAL_CENTRE + back[:, 2], np.hypot(*(back[:, :2] * _OVAL_RADII).T)
    (left, top), (right, bottom) = np.clip([centre - reach, centre + reach], 0, image.shape[1::-1]).round()
    return int(left), int(top), int(right - left), int(bottom - top)


def align(image: np.ndarray, landmarks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The 112 x 112 face, warped bilinearly with a black border, and its landmarks in that frame."""
    matrix = fit_similarity(landmarks)
    return cv2.warpAffine(image, matrix, (FACE_SIZE, FACE_SIZE)), transform(matrix, landmarks)


def fit_to_frame(crop: np.ndarray) -> np.ndarray:
    """A crop of any size, scaled in its own proportions and centred in the frame, on black."""
    before = np.array(crop.shape[1::-1])
    after = np.maximum(np.round(before * FACE_SIZE / before.max()), 1).astype(int)
    (width, height), (left, top) = after, (FACE_SIZE - after) // 2
    method = cv2.INTER_AREA if before.max() > FACE_SIZE else cv2.INTER_LINEAR
    face = np.zeros((FACE_SIZE, FACE_SIZE, 3), np.uint8)
    face[top : top + height, left : left + width] = cv2.resize(crop, (width, height), interpolation=method)
    return face
