"""The console's URL patterns. Each module of `console.pages` lists those of its own pages."""

from django.contrib.auth.views import LogoutView
from django.urls import include, path

from console.pages import (
    access,
    alerts,
    api_docs,
    archive,
    dependencies,
    diagnosis,
    drills,
    editor,
    failure_groups,
    fallback_rules,
    inbox,
    monitoring,
    repair,
    slos,
    tasks,
    workflows,
)

handler404 = "console.responses.not_found"
handler500 = "console.responses.server_error"

urlpatterns = [
    path("healthz", monitoring.healthz),
    path("metrics", monitoring.metrics),
    path("sign-in/", access.SignIn.as_view(), name="sign-in"),
    path("sign-in/link/", access.sign_in_by_link),
    path("sign-in/sso/", access.start_sso, name="sso"),
    path("sign-in/sso/back/", access.finish_sso, name="sso-back"),
    path("sign-out/", LogoutView.as_view(), name="sign-out"),
    path("api/v1/", include("console.api.urls")),
    *access.urlpatterns,
    *alerts.urlpatterns,
    *api_docs.urlpatterns,
    *archive.urlpatterns,
    *dependencies.urlpatterns,
    *diagnosis.urlpatterns,
    *drills.urlpatterns,
    *editor.urlpatterns,
    *failure_groups.urlpatterns,
    *fallback_rules.urlpatterns,
    *inbox.urlpatterns,
    *monitoring.urlpatterns,
    *repair.urlpatterns,
    *slos.urlpatterns,
    *tasks.urlpatterns,
    *workflows.urlpatterns,
]
