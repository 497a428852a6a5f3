"""Each adapter's driver with its guard left off, such as `unguarded.openai_agents`.

They are attributes of a module because a scenario's other process finds its driver by name. They
are made on demand so that this process imports only the one framework.
"""

from ccs_core.conformance import runner


def __getattr__(name):
    if name.replace("_", "-") not in runner.driver_names():
        raise AttributeError(name)
    driver = runner.load_driver(name.replace("_", "-"))

    def ignore_the_options(self, folder, options, scenario):
        driver.__init__(self, folder, None, scenario)

    return type(name, (driver,), {"__init__": ignore_the_options, "__module__": __name__})
