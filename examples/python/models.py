# models.py
from pydantic import BaseModel

class Log(BaseModel):
    lines: list[str]

class Count(BaseModel):
    errors: int
