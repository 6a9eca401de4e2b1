"""Real images, since attachments are checked by their bytes."""

import io
import random

from PIL import Image

from warmfront import Attachment


def image_bytes(size=(8, 8), kind="PNG", seed=0, noisy=False):
    """Distinct for each seed. A noisy one takes about three bytes a pixel."""
    chance = random.Random(seed)
    if noisy:
        image = Image.frombytes("RGB", size, chance.randbytes(3 * size[0] * size[1]))
    else:
        image = Image.new("RGB", size, tuple(chance.randbytes(3)))
    image.save(output := io.BytesIO(), kind)
    return output.getvalue()


def picture(name="", **options):
    return Attachment(image_bytes(**options), name=name)
