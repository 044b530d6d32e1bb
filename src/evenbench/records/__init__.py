"""What the parts hand to each other and what a run folder stores. Data only."""

from pydantic import BaseModel, ConfigDict

#: The version of the run folder and of the results' JSON.
FORMAT = 1


class Record(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)
