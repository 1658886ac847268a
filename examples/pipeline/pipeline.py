"""Charges for a book, and has a model translate it page by page."""

from pydantic import BaseModel

import baton


class Order(BaseModel):
    customer: str
    pages: list[str]
    title: str = ""


class Page(BaseModel):
    """A page in French."""

    text: str


class Book(BaseModel):
    title: str
    pages: list[str]
    receipt: str


def charge(order: Order) -> str:
    """Stands in for a payment provider."""
    print(f"charged {order.customer} for {len(order.pages)} pages", flush=True)
    return f"receipt for {order.customer}"


@baton.worker(lease=5)
def publisher(order: Order, job: baton.Job) -> Book:
    receipt = job.once("charge", lambda: charge(order), at_most_once=True)
    sent = [
        job.start("translator", text, goal="Translate this page into French", returns=Page)
        for text in order.pages
    ]
    # A parent that fails cancels its live children, so all pages end before any error is raised.
    job.wait_for_children()
    pages = [page.result().text for page in sent]
    title = order.title or job.ask("What is the title in French?")
    return Book(title=title, pages=pages, receipt=receipt)


if __name__ == "__main__":
    publisher.run()
