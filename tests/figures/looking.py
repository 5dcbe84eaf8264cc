"""Reading a Scene as a person would."""

import itertools


def words(scene):
    return " ".join(word.text for word in scene.words)


def boxes(scene, role):
    return [box for box in scene.boxes if box.role == role]


def assert_legible(scene):
    """Every label lies inside the picture, and none on another."""
    placed = [(word.text, word.area) for word in scene.words]
    for text, area in placed:
        assert scene.area.holds(area.left, area.top), text
        assert scene.area.holds(area.right, area.bottom), text
    for (one, a), (other, b) in itertools.combinations(placed, 2):
        across = min(a.right, b.right) - max(a.left, b.left)
        down = min(a.bottom, b.bottom) - max(a.top, b.top)
        assert across <= 0.5 or down <= 0.5, f"{one!r} overlaps {other!r}"
    assert all(box.area.width >= 0 and box.area.height >= 0 for box in scene.boxes)
