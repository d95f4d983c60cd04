import configparser
import shlex

import numpy as np
import pytest
from helpers import pixels

from narrowgauge.backends.deployment import nvinfer_obstacles, nvinfer_settings, trtexec_command
from narrowgauge.common.model_input import ModelInput
from narrowgauge.data.recipe import Recipe

TARGET = ModelInput(3, 4, 5, "hwc")


@pytest.mark.parametrize("channels", ["rgb", "bgr"])
def test_nvinfers_formula_gives_the_recipes_tensor(channels):
    recipe, x = (
        Recipe("stretch", mean=(0.1, 0.5, 0.7), std=0.25, channels=channels),
        pixels(4, 5, 3),
    )
    assert not nvinfer_obstacles(recipe, TARGET)
    parser = configparser.ConfigParser()
    parser.read_string(nvinfer_settings(recipe, TARGET, batch=2))
    settings = parser["property"]
    fed = x[..., ::-1] if settings["model-color-format"] == "1" else x
    offsets = np.array(settings["offsets"].split(";"), float)
    found = settings.getfloat("net-scale-factor") * (fed - offsets)
    np.testing.assert_allclose(found, recipe.tensor(x, TARGET), atol=1e-5)
    assert settings["network-input-order"] == "1"


def test_a_recipe_that_nvinfer_cannot_follow_says_why():
    first, second = nvinfer_obstacles(Recipe("centre_crop", std=(1, 2, 3)), TARGET)
    assert "one scale factor" in first
    assert "crop" in second


def test_an_inputs_name_stays_text_in_the_command():
    ranges = {"in $(x):0": [(n, 4, 5, 3) for n in (1, 8, 9)], "size": [(n, 2) for n in (1, 8, 9)]}
    words = shlex.split(trtexec_command("int8", ranges))
    assert words[-1] == "--maxShapes='in $(x):0':9x4x5x3,size:9x2"
    assert "Shapes" not in trtexec_command("int8", {})
