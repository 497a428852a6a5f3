# The tasks are in make.py, which also runs where there is no make.
PYTHON ?= python3
TASKS := demo test pytest lint prove bench real-model matrix constraints ready

.PHONY: $(TASKS)
$(TASKS):
	@$(PYTHON) make.py $@
