import pytest

from tests.support.browser import DESKTOP, Browser


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page, which must raise no error and load nothing."""
    path = tmp_path / "page.html"

    def show(html, size=DESKTOP, fragment=""):
        path.write_text(html, "utf-8")
        browser.resize(*size)
        browser.open(path, fragment)
        return browser

    yield show
    assert (browser.problems, browser.requests) == ([], [path.as_uri()])
