# The datasets that can be asked for by name.
#
# source  `current` and `legacy` are paths under UCI's two prefixes: a zip, or the files' folder.
# files   The donor's file names, each with its sha256.
# digest  Table.digest() of the parsed files. A copy in an installed package must match it.

boston:
  title: Boston housing
  task: regression
  n_rows: 506
  n_features: 13
  target: median home value
  unit: $1000
  description: >-
    House prices in Boston census tracts, capped at 50. Column B is 1000 (Bk - 0.63)^2, where Bk is
    the share of Black residents: its authors assumed that racial self-segregation raises prices,
    and Bk cannot be recovered from it. scikit-learn removed the dataset for that reason. B is kept
    only so that results compare with published ones; draw no conclusions about housing from it.
  credit: Harrison and Rubinfeld
  year: 1978
  terms: No licence statement is known.
  source:
    legacy: housing/
  files:
    housing.data: baadf72995725d76efe787b664e1f083388c79ba21ef9a7990d87f774184735a
  layout:
    columns: [CRIM, ZN, INDUS, CHAS, NOX, RM, AGE, DIS, RAD, TAX, PTRATIO, B, LSTAT, MEDV]
    target: MEDV
  digest: 895089717fc6546f44a3f9b3b9c695eb3a28b35abb6044608c0c96498206a961

concrete:
  title: Concrete compressive strength
  task: regression
  n_rows: 1030
  n_features: 8
  target: compressive strength
  unit: MPa
  description: The strength of concrete from its mixture and age. 25 rows repeat earlier ones.
  credit: Yeh
  year: 1998
  doi: 10.24432/C5PK67
  terms: >-
    CC BY 4.0. Reuse must keep the copyright notice for Prof. I-Cheng Yeh and his 1998 paper.
  source:
    current: 165/concrete+compressive+strength.zip
    legacy: concrete/compressive/
  files:
    Concrete_Data.xls: 710076c66b9ca3f8050e7942f3dcbdbe04013534daeb0077ffd3079a52d8e0c4
  layout:
    columns: [cement, slag, fly_ash, water, superplasticizer, coarse_aggregate, fine_aggregate, age,
      strength]
    target: strength
    header: true
    sheet: 0
  digest: 440c14d0f3abaf571ec2e4b92c5f5aa25d34385dcbc436daf42d61a3a95f19c4

energy:
  title: Energy efficiency
  task: regression
  n_rows: 768
  n_features: 8
  target: heating load
  description: >-
    The heating load of simulated buildings. The second target, cooling load, is left out.
  credit: Tsanas and Xifara
  year: 2012
  doi: 10.24432/C51307
  terms: CC BY 4.0
  source:
    current: 242/energy+efficiency.zip
    legacy: 00242/
  files:
    ENB2012_data.xlsx: 0089fcffc1415e41e2ff63730cca5280efe54fc43d722dfde1b0aaa808e35dc4
  layout:
    columns: [X1, X2, X3, X4, X5, X6, X7, X8, Y1, Y2]
    target: Y1
    drop: [Y2]
    header: true
    sheet: 0
  digest: 68d5644a8cadfefda57f32a36ecbd03502e10727e41676654759132cf2180b9c

yacht:
  title: Yacht hydrodynamics
  task: regression
  n_rows: 308
  n_features: 6
  target: residuary resistance
  description: The resistance of sailing yachts from hull shape and speed.
  credit: Gerritsma, Onnink and Versluis
  year: 1981
  doi: 10.24432/C5XG7R
  terms: CC BY 4.0
  source:
    current: 243/yacht+hydrodynamics.zip
    legacy: 00243/
  files:
    yacht_hydrodynamics.data: 00dfecc0fc01ddd4c90b558a3ac11b246df8ebcfea130724223475a9a67f0ea1
  layout:
    columns: [buoyancy_position, prismatic_coefficient, length_displacement, beam_draught,
      length_beam, froude_number, resistance]
    target: resistance
  digest: 4b23743823f123f82f97868fc8be045c40ffc79f555ed9a46a302b2416ac2631

wine-quality-red:
  title: Wine quality, red
  task: regression
  n_rows: 1599
  n_features: 11
  target: quality score
  description: >-
    Tasters' scores, from 3 to 8, of red wines from their chemistry. 240 rows repeat earlier ones.
  credit: Cortez, Cerdeira, Almeida, Matos and Reis
  year: 2009
  doi: 10.24432/C56S3T
  terms: CC BY 4.0
  source:
    current: 186/wine+quality.zip
    legacy: wine-quality/
  files:
    winequality-red.csv: 4a402cf041b025d4566d954c3b9ba8635a3a8a01e039005d97d6a710278cf05e
  layout:
    columns: [fixed acidity, volatile acidity, citric acid, residual sugar, chlorides,
      free sulfur dioxide, total sulfur dioxide, density, pH, sulphates, alcohol, quality]
    target: quality
    header: true
    delimiter: ";"
  digest: 1f68b06c5a9995acc2bd4e6bb315c3e98a95347b714a284fe2ced7084b3a6ea3

power:
  title: Combined cycle power plant
  task: regression
  n_rows: 9568
  n_features: 4
  target: electrical output
  unit: MW
  description: >-
    A power plant's hourly output from ambient conditions, in the row order of the standard splits
    (the fifth sheet). 41 rows repeat earlier ones.
  credit: Tüfekci and Kaya
  year: 2014
  doi: 10.24432/C5002N
  terms: >-
    CC BY 4.0. The donors ask for citation of Tüfekci (2014) and of Kaya, Tüfekci and Gürgen (2012).
  source:
    current: 294/combined+cycle+power+plant.zip
    legacy: 00294/CCPP.zip
    folder_in_zip: CCPP/
  files:
    Folds5x2_pp.xlsx: ccd490981db2a2f079963b3d9f0aea30d9d338900a0285428dfc6385396f4651
  layout:
    columns: [AT, V, AP, RH, PE]
    target: PE
    header: true
    sheet: 4
  digest: 766a33a28d96dbd46417b2f9a9f22deb549fd10e7b078f9bc098dfcebec43aea

airfoil:
  title: Airfoil self-noise
  task: regression
  n_rows: 1503
  n_features: 5
  target: sound pressure level
  unit: dB
  description: The noise of airfoils in a wind tunnel.
  credit: Brooks, Pope and Marcolini
  year: 1989
  doi: 10.24432/C5VW2C
  terms: CC BY 4.0
  source:
    current: 291/airfoil+self+noise.zip
    legacy: 00291/
  files:
    airfoil_self_noise.dat: 74c75fd71783f1e6b71f8a622b993dc592897a97cd689c5090a07147a1b097b3
  layout:
    columns: [frequency, angle, chord_length, velocity, thickness, sound_pressure]
    target: sound_pressure
  digest: 0f1d648f806abf0432676d813bbc163eaa756aa97414df0c99dc0d5fd3717e9d

auto-mpg:
  title: Auto MPG
  task: regression
  n_rows: 398
  n_features: 7
  n_categories: 1
  n_indicators: 2
  n_gapped: 1
  target: fuel economy
  unit: mpg
  description: >-
    The fuel economy of cars. Six rows lack horsepower, and the car's name is left out.
  credit: Quinlan
  year: 1993
  doi: 10.24432/C5859H
  terms: CC BY 4.0
  source:
    current: 9/auto+mpg.zip
    legacy: auto-mpg/
  files:
    auto-mpg.data: 48b830e11feee5572525f8f1691ddb9d38d3d7b7063edcd8fca672c2a5e17d8d
  layout:
    columns: [mpg, cylinders, displacement, horsepower, weight, acceleration, model_year, origin]
    target: mpg
    categories: [origin]
  digest: b847c8bec0bcd653d9094eed508d23764adb04d29e156307cb9ec3440a8bb34a

abalone:
  title: Abalone
  task: regression
  n_rows: 4177
  n_features: 8
  n_categories: 1
  n_indicators: 2
  target: shell rings
  description: >-
    The number of rings, which gives an abalone's age, from its measurements. Two heights are 0 and
    one is 1.13.
  credit: Nash, Sellers, Talbot, Cawthorn and Ford
  year: 1994
  doi: 10.24432/C55C7W
  terms: CC BY 4.0
  source:
    current: 1/abalone.zip
    legacy: abalone/
  files:
    abalone.data: de37cdcdcaaa50c309d514f248f7c2302a5f1f88c168905eba23fe2fbc78449f
  layout:
    columns: [sex, length, diameter, height, whole_weight, shucked_weight, viscera_weight,
      shell_weight, rings]
    target: rings
    categories: [sex]
    delimiter: ","
  digest: 77b267843b2fbbf60ead4971e7453a2fbe12359c3dcc56e73ca406894cde7324

naval:
  title: Naval propulsion
  task: regression
  n_rows: 11934
  n_features: 16
  target: compressor decay
  description: >-
    The decay coefficient, from 0.95 to 1, of a simulated gas turbine's compressor. Two features are
    constant and two are identical. The second target, turbine decay, is left out.
  credit: Coraddu, Oneto, Ghio, Savio, Anguita and Figari
  year: 2014
  doi: 10.24432/C5K31K
  terms: The donors prohibit commercial use, although UCI lists CC BY 4.0.
  source:
    current: 316/condition+based+maintenance+of+naval+propulsion+plants.zip
    legacy: 00316/UCI%20CBM%20Dataset.zip
    folder_in_zip: UCI CBM Dataset/
  files:
    data.txt: de0ea69da1efaab8b9655ffed828547d10dd68c1fb8c6e0163e6a988def393a6
  layout:
    columns: [lp, v, GTT, GTn, GGn, Ts, Tp, T48, T1, T2, P48, P1, P2, Pexh, TIC, mf,
      compressor_decay, turbine_decay]
    target: compressor_decay
    drop: [turbine_decay]
  digest: a72ccf58b96a2992d5bf4d102e06f538cb699f1da87c4eef5cb5b86092abdf67

protein:
  title: Protein tertiary structure
  task: regression
  n_rows: 45730
  n_features: 9
  target: RMSD
  description: >-
    The deviation of predicted protein structures (CASP) from their physicochemical properties. 1711
    rows repeat earlier ones. Published results use 5 splits.
  credit: Rana
  year: 2013
  doi: 10.24432/C5QW3H
  terms: CC BY 4.0
  source:
    current: 265/physicochemical+properties+of+protein+tertiary+structure.zip
    legacy: 00265/
  files:
    CASP.csv: 4277cfcb4e91a181746cbc654f001b57951c9e6a80f4f795fdb5c807e0848f40
  layout:
    columns: [RMSD, F1, F2, F3, F4, F5, F6, F7, F8, F9]
    target: RMSD
    header: true
    delimiter: ","
  digest: 7417eb0dc53acfb80c7d67db5f6f28a671bb4277fbd78311b1f88de19a683a6e

australian:
  title: Australian credit approval
  task: classification
  n_rows: 690
  n_features: 14
  n_categories: 8
  n_indicators: 28
  n_classes: 2
  target: credit decision
  description: Credit card applications with anonymised attributes, eight of them categories.
  credit: Quinlan
  doi: 10.24432/C59012
  terms: CC BY 4.0
  source:
    current: 143/statlog+australian+credit+approval.zip
    legacy: statlog/australian/
  files:
    australian.dat: 3abe5af151afa50b999a9ba21cbc884e80d80a4050b716cf88b34a2e6ecb731c
  layout:
    columns: [A1, A2, A3, A4, A5, A6, A7, A8, A9, A10, A11, A12, A13, A14, A15]
    target: A15
    categories: [A1, A4, A5, A6, A8, A9, A11, A12]
  digest: d4942edc19462a96cd6b12c705e5f5f31eedc48e08da20b19994797b36bdf14d

breast-cancer-diagnostic:
  title: Breast cancer Wisconsin, diagnostic
  task: classification
  n_rows: 569
  n_features: 30
  n_classes: 2
  target: diagnosis
  description: Benign (B) or malignant (M), from images of cell nuclei. The id is left out.
  credit: Wolberg, Mangasarian, Street and Street
  year: 1993
  doi: 10.24432/C5DW2B
  terms: CC BY 4.0
  source:
    current: 17/breast+cancer+wisconsin+diagnostic.zip
    legacy: breast-cancer-wisconsin/
  files:
    wdbc.data: d606af411f3e5be8a317a5a8b652b425aaf0ff38ca683d5327ffff94c3695f4a
  layout:
    columns: [id, diagnosis, radius_mean, texture_mean, perimeter_mean, area_mean, smoothness_mean,
      compactness_mean, concavity_mean, concave_points_mean, symmetry_mean, fractal_dimension_mean,
      radius_se, texture_se, perimeter_se, area_se, smoothness_se, compactness_se, concavity_se,
      concave_points_se, symmetry_se, fractal_dimension_se, radius_worst, texture_worst,
      perimeter_worst, area_worst, smoothness_worst, compactness_worst, concavity_worst,
      concave_points_worst, symmetry_worst, fractal_dimension_worst]
    target: diagnosis
    drop: [id]
    delimiter: ","
  digest: 20d460a18154bccd33ede867fbc4f618643e2746a857aa78e2ac68f2e38b6cc1

breast-cancer-original:
  title: Breast cancer Wisconsin, original
  task: classification
  n_rows: 699
  n_features: 9
  n_gapped: 1
  n_classes: 2
  target: diagnosis
  description: >-
    Benign (2) or malignant (4), from graded cell samples. 16 rows lack one value. The id, which
    repeats, is left out.
  credit: Wolberg
  year: 1990
  doi: 10.24432/C5HP4Z
  terms: CC BY 4.0
  source:
    current: 15/breast+cancer+wisconsin+original.zip
    legacy: breast-cancer-wisconsin/
  files:
    breast-cancer-wisconsin.data: 402c585309c399237740f635ef9919dc512cca12cbeb20de5e563a4593f22b64
  layout:
    columns: [id, clump_thickness, size_uniformity, shape_uniformity, marginal_adhesion,
      epithelial_size, bare_nuclei, bland_chromatin, normal_nucleoli, mitoses, diagnosis]
    target: diagnosis
    drop: [id]
    delimiter: ","
  digest: eaa2f7f13059b5d6f756172bf6fb39a2ab7b709356b584d0409e8a71c20ef733

ionosphere:
  title: Ionosphere
  task: classification
  n_rows: 351
  n_features: 34
  n_classes: 2
  target: radar return
  description: Good (g) or bad (b) radar returns from the ionosphere. One feature is constant.
  credit: Sigillito, Wing, Hutton and Baker
  year: 1989
  doi: 10.24432/C5W01B
  terms: CC BY 4.0
  source:
    current: 52/ionosphere.zip
    legacy: ionosphere/
  files:
    ionosphere.data: 46d52186b84e20be52918adb93e8fb9926b34795ff7504c24350ae0616a04bbd
  layout:
    columns: [a1, a2, a3, a4, a5, a6, a7, a8, a9, a10, a11, a12, a13, a14, a15, a16, a17, a18, a19,
      a20, a21, a22, a23, a24, a25, a26, a27, a28, a29, a30, a31, a32, a33, a34, class]
    target: class
    delimiter: ","
  digest: 22d1591d5db1e70e25e6f08370e3c8a654d63a3ea722fcf49b94c01e0ca1581d

sonar:
  title: Sonar, mines against rocks
  task: classification
  n_rows: 208
  n_features: 60
  n_classes: 2
  target: object
  description: Metal cylinder (M) or rock (R), from the energy of a sonar echo in 60 bands.
  credit: Sejnowski and Gorman
  year: 1988
  doi: 10.24432/C5T01Q
  terms: CC BY 4.0
  source:
    current: 151/connectionist+bench+sonar+mines+vs+rocks.zip
    legacy: undocumented/connectionist-bench/sonar/
  files:
    sonar.all-data: e90434cdbf00fcf93ffa911fe447ae25606979658e60f1d32e155c3b5240234d
  layout:
    columns: [band1, band2, band3, band4, band5, band6, band7, band8, band9, band10, band11, band12,
      band13, band14, band15, band16, band17, band18, band19, band20, band21, band22, band23,
      band24, band25, band26, band27, band28, band29, band30, band31, band32, band33, band34,
      band35, band36, band37, band38, band39, band40, band41, band42, band43, band44, band45,
      band46, band47, band48, band49, band50, band51, band52, band53, band54, band55, band56,
      band57, band58, band59, band60, class]
    target: class
    delimiter: ","
  digest: 3e72bc449f60e00eb6f1e040f42bb334a5f66f6407e9f9066baece880a09a12c

glass:
  title: Glass identification
  task: classification
  n_rows: 214
  n_features: 9
  n_classes: 6
  target: type of glass
  description: >-
    Six types of glass, the rarest with 9 rows, from their oxides. The row number, which gives the
    label away, is left out.
  credit: German
  year: 1987
  doi: 10.24432/C5WW2P
  terms: CC BY 4.0
  source:
    current: 42/glass+identification.zip
    legacy: glass/
  files:
    glass.data: dd67373f4baf2807345df02cbfef2093d342e61ad0d82a4fb79af43ef8ce449d
  layout:
    columns: [id, RI, Na, Mg, Al, Si, K, Ca, Ba, Fe, type]
    target: type
    drop: [id]
    delimiter: ","
  digest: 9315fb5073afce948ddacb1dac7f0b828e11bb25518f07f311789f7705e1d597

heart:
  title: Statlog heart
  task: classification
  n_rows: 270
  n_features: 13
  n_categories: 3
  n_indicators: 7
  n_classes: 2
  target: heart disease
  description: Heart disease absent (1) or present (2), from clinical findings.
  credit: Statlog project
  doi: 10.24432/C57303
  terms: CC BY 4.0
  source:
    current: 145/statlog+heart.zip
    legacy: statlog/heart/
  files:
    heart.dat: f5f3b4204c285bafadd85cb735f38b47689f2be7047feb172dcbeab648110bf9
  layout:
    columns: [age, sex, chest_pain, blood_pressure, cholesterol, blood_sugar, resting_ecg,
      max_heart_rate, angina, oldpeak, slope, vessels, thal, disease]
    target: disease
    categories: [chest_pain, resting_ecg, thal]
  digest: 0834d6329c0d2a0e020f64a85ee4bbf9df2cef7a40f6b82f4091ea462f4189ea

wine:
  title: Wine
  task: classification
  n_rows: 178
  n_features: 13
  n_classes: 3
  target: cultivar
  description: Three cultivars of wine from their chemistry.
  credit: Aeberhard and Forina
  year: 1992
  doi: 10.24432/C5PC7J
  terms: CC BY 4.0
  source:
    current: 109/wine.zip
    legacy: wine/
  files:
    wine.data: 6be6b1203f3d51df0b553a70e57b8a723cd405683958204f96d23d7cd6aea659
  layout:
    columns: [cultivar, alcohol, malic_acid, ash, alcalinity, magnesium, phenols, flavanoids,
      nonflavanoid_phenols, proanthocyanins, color_intensity, hue, od280_od315, proline]
    target: cultivar
    delimiter: ","
  digest: fd977e09afb083a460abfc5f48b7941ef2ce3351314ae1b85e54ac8a7397640d

vehicle:
  title: Vehicle silhouettes
  task: classification
  n_rows: 846
  n_features: 18
  n_classes: 4
  target: vehicle
  description: Bus, Opel, Saab or van, from the shape of a silhouette.
  credit: Mowforth and Shepherd; data from Siebert
  year: 1987
  doi: 10.24432/C5HG6N
  terms: >-
    CC BY 4.0. The original notes reportedly ask for acknowledgement of the Turing Institute,
    Glasgow.
  source:
    current: 149/statlog+vehicle+silhouettes.zip
    legacy: statlog/vehicle/
  files:
    xaa.dat: 091ec73ae54031aea8432d00caaef101a445eae13196039db9079b0eac13331d
    xab.dat: 3fbc55ac03592425521df18d59ba2ed7ddca626b22f84f5fc3253ebda6b82145
    xac.dat: 43536f3aadb2a285fa2ba6e13dacc7013c2298fbd728f011e88669bb44856b8d
    xad.dat: 371b0de9ba3564d8220d8ad17c5f2f886bafebd2c486de1b0273ceb0c24d3035
    xae.dat: 503f9c87feb46dfaab6e3c4275e121640a39c0b30b29f120e679ce8e3fbc7be2
    xaf.dat: 460e14ec4746a1464d7a03671e09310695c348d6831452cb53172734a6a70531
    xag.dat: c279f285c353beaa661168e68feeac726cd446f076f717662635267d89006601
    xah.dat: 467735394d1a058e15da81d51fd8e1147d425e7f53392ac6b8e730a34a02049e
    xai.dat: feba2f3aad6db050bc7acbd224cd4e0d32846865ab5cfc53cc59baea2e1ff484
  layout:
    columns: [compactness, circularity, distance_circularity, radius_ratio, axis_aspect_ratio,
      max_length_aspect_ratio, scatter_ratio, elongatedness, axis_rectangularity,
      max_length_rectangularity, major_variance, minor_variance, gyration_radius, major_skewness,
      minor_skewness, minor_kurtosis, major_kurtosis, hollows_ratio, class]
    target: class
  digest: 14b14089e34768470fc10d34eaad2db875507ac6d9980c698b78d846f5c8cfed
