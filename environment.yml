# From the repository's root: conda env create -f environment.yml
name: vocabmove
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.14
  - jupyterlab
  - matplotlib-base
  - numpy
  - pandas
  - pip
  # pyproject.toml has the version bounds, and brings papermill, nbval and the rest.
  - pip:
      - -e .[lab,test]
