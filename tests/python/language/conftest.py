def pytest_addoption(parser):
    parser.addoption("--forms", help="the program that runs Serra's forms of Triton's functions")
    parser.addoption("--lesson", help="lesson 10, built as a shared library")
