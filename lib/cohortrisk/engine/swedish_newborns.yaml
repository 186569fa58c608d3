description: >-
  What would screening a year of Swedish newborns with GRS2 find? The question is that of Zhao et al. 2017
  (doi:10.1002/dmrr.2921), asked here of simulated people. For real figures, replace the two simulate steps with your files.
steps:
  study: {run: simulate, samples: 10000, cases: 2000, seed: 1}
  newborns: {run: simulate, samples: 115000, seed: 2}

  study_store: {run: import, sources: "${study}/genotypes.bed", build: GRCh38}
  newborn_store: {run: import, sources: "${newborns}/genotypes.bed", build: GRCh38}

  study_scores: {run: score, inputs: "${study_store}", models: t1d-grs2}
  newborn_scores: {run: score, inputs: "${newborn_store}", models: t1d-grs2}

  accuracy:
    run: evaluate
    scores: ${study_scores}
    labels: ${study}/labels.tsv
    label: case
    prevalence: 0.005

  screening:
    run: screen
    scores: ${study_scores}
    labels: ${study}/labels.tsv
    label: case
    cohort: ${newborn_scores}
    sensitivity: 0.8
    population: 115000
    risks: [0.005, 0.01, 0.02]

  report: {run: report, title: Screening Swedish newborns for type 1 diabetes}
