# yaml-language-server: $schema=../schemas/job.schema.json
description: >-
  Score a biobank and check the scores against its diagnoses. Copy this file to a folder that has data/ in it, or change
  the paths, which are relative to the file.
steps:
  store:
    run: import
    sources: data/chr*.bed
    remove: data/withdrawn.txt

  scores:
    run: score
    inputs: ${store}
    models: [t1d-grs2, t1d-entropy, data/weights.txt]

  filled:
    run: impute
    inputs: ${store}
    models: t1d-grs2

  accuracy:
    run: evaluate
    scores: ${scores}
    labels: data/phenotypes.tsv
    label: t1d
    models: [t1d-grs2, weights]
    covariates: [age, sex]
    by: ancestry
    prevalence: 0.005

  report: {run: report, title: Type 1 diabetes scores in the biobank}
