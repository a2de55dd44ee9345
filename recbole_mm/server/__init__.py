"""Lists over HTTP, on FastAPI and uvicorn."""
