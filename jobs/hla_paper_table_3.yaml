# yaml-language-server: $schema=../schemas/job.schema.json
description: Table 3 of Zhao et al. 2017 (doi:10.1002/dmrr.2921), from the accuracy that they state.
steps:
  screening:
    run: screen
    sensitivity: 0.80
    specificity: 0.83
    population: 115000
    risks: [0.005, 0.01, 0.02]

  report: {run: report, title: Screening Swedish newborns with the HLA test of Zhao et al. 2017}
