from django.urls import path

from trials.web.importing import entries, jobs, labels, upload

urlpatterns = [
    path("import/", upload.upload, name="import"),
    path("import/<int:pk>/", upload.report, name="import-report"),
    path("entries/", entries.entry_list, name="entries"),
    path("datasets/<int:pk>/labels/", labels.dataset_labels, name="dataset-labels"),
    path("jobs/<int:pk>/hide/", jobs.hide_job, name="job-hide"),
    path("jobs/<int:pk>/move/", jobs.move_job, name="job-move"),
    path("jobs/<int:pk>/delete/", jobs.delete_job, name="job-delete"),
    path("reruns/tasks.csv", jobs.rerun_list, name="rerun-list"),
]
