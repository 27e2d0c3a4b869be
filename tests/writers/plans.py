from mamdeploy.recognize import load_model, recognize
from mamdeploy.writers.plan import make_plan


def plan_of(source):
    recognize(model := load_model(source))
    return make_plan(model)
