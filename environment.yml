# conda env create -f environment.yml && conda activate nclbench && nclbench run quick
name: nclbench
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pytorch-cpu=2.13.0
  - pip
  # conda-forge has no Snakemake, and older releases of MLflow and Optuna.
  - pip:
      - -r requirements.txt
      - -e .
