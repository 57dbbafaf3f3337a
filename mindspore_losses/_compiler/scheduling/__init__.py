"""The steps of `scheduler.create_schedule`: lowering to tasks, grouping the tasks, and building stages."""
