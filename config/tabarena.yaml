description: >-
  22 of TabArena's tasks with under 10,000 rows, on the three folds of its first repeat and with its
  metrics. Every method searches its default space.

suite:
  name: tabarena-v0.1
  tasks:
    # Regression
    - airfoil_self_noise
    - Another-Dataset-on-used-Fiat-500
    - concrete_compressive_strength
    - healthcare_insurance_expenses
    - QSAR_fish_toxicity
    - wine_quality
    # Classification
    - anneal
    - blood-transfusion-service-center
    - churn
    - coil2000_insurance_policies
    - credit-g
    - diabetes
    - Fitness_Club
    - Is-this-a-good-customer
    - Marketing_Campaign
    - maternal_health_risk
    - MIC
    - qsar-biodeg
    - seismic-bumps
    - splice
    - students_dropout_and_academic_success
    - website_phishing
splits: {count: 3}
resampling: {repeats: 0}
tracking: {trials: none}

methods:
  ncl:
  independent:
  bagging:
  single:
  # A trial of these costs more than a network's, and the last three have one or two settings.
  lightgbm: {tuning: {trials: 15}}
  forest: {tuning: {trials: 6}}
  extra-trees: {tuning: {trials: 6}}
  linear: {tuning: {trials: 8}}
  blend: {blend: [ncl]}
  stack: {blend: [ncl, lightgbm, extra-trees, linear]}
