import re
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent
YAML_PACKAGES = {"recbole_mm.properties": "properties", "recbole_mm.dataset_configs": "dataset_configs"}

setup(
    name="recbole_mm",
    version=re.findall(r'__version__ = "(.+)"', (HERE / "recbole_mm" / "__init__.py").read_text("utf-8"))[0],
    description="Multimodal and cross-domain recommendation for RecBole",
    long_description=(HERE / "README.md").read_text("utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.11",
    packages=[
        *find_packages(include=["recbole_mm*"]),
        *YAML_PACKAGES,
        "recbole_mm.properties.model",
        "recbole_mm.properties.layout",
    ],
    package_dir=YAML_PACKAGES,
    package_data={"": ["*.yaml", "*.html", "*.jinja", "py.typed"]},
    install_requires=[
        "recbole==1.2.0",  # 1.2.1 pins a Ray that has no wheels for current Python and needs numpy 1
        "kmeans-pytorch",  # RecBole imports it without declaring it
        "psutil",
        "pandas>=2.2.2,<3",  # the first for numpy 2; on 3, RecBole's chained fillna silently does nothing
        "torch>=2.7",
        "numpy>=2.2",
        "scipy>=1.15",
        "numba>=0.61.2",  # the first for numpy 2.2
        "ray[tune]>=2.61",
        "hyperopt>=0.3",
        "faiss-cpu>=1.12",  # 1.11 aborts beside torch on Windows
        "jinja2",
        "plotly",  # RecBole's HyperTuning imports it
        "matplotlib>=3.8.4",
        "scikit-learn>=1.4.2",
        "pyarrow>=16",  # like the two above, the first for numpy 2
        "python-calamine>=0.12",
        "pydantic>=2",
        "pyyaml",
        "filelock>=3.14",
        "platformdirs",
        "tabulate",
        "tensorboard",
        "threadpoolctl>=3.5",
        "tqdm",
        "gdown>=7",
        "wrapt>=2",
    ],
    extras_require={
        "encoders": ["sentence-transformers>=5", "transformers>=5.18", "pillow>=10"],  # 5.17 needs torchvision
        "serve": [
            "fastapi>=0.115",
            "uvicorn>=0.55",  # earlier ones add 40 ms to each request if there are several workers
            "httptools",
            "prometheus-client>=0.20",
        ],
        "als": ["implicit>=0.7.3"],
        "dev": [
            "pytest",
            "pytest-xdist",
            "hypothesis",
            "openpyxl",
            "ruff",
            "mypy",
            "import-linter",
            "types-PyYAML",
            "types-tqdm",
            "types-tabulate",
        ],
    },
    entry_points={"console_scripts": ["recbole-mm=recbole_mm.cli:main"]},
)
