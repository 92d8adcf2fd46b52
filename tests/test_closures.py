import jax
import numpy as np

import jaxtilt as jt

IMAGES = np.full((1, 2), 0.25, np.float32)


def test_a_closure_is_compiled_again_when_its_weights_are_replaced_and_only_then():
    params, traces = {"w": np.float32([1, 1])}, []

    def inner(images):
        traces.append(None)
        return images @ params["w"] - 0.9

    def model(images):
        return inner(images)

    def distance():
        method = jt.attacks.confidence_ascent()
        return jt.attack(jax.random.key(0), method, model, IMAGES, jt.untargeted([0])).distance[0]

    np.testing.assert_allclose(distance(), 0.4 / 2**0.5, rtol=0.01)
    count = len(traces)
    distance()
    assert len(traces) == count
    params = {"w": np.float32([11, -9])}
    np.testing.assert_allclose(distance(), 0.4 / 202**0.5, rtol=0.01)


def test_a_method_follows_its_objects_weights():
    class Model:
        def logits(self, images):
            return images @ self.weights

    model = Model()
    for value in (1, 3):
        model.weights = np.full((2, 2), value, np.float32)
        assert jt.predict(model.logits, IMAGES).tolist() == [[value / 2] * 2]
