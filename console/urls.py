from django.contrib.auth.views import LogoutView
from django.urls import path
from django.views.generic import RedirectView

from console.api import views as api
from console.pages import health, inbox, sign_in, tasks
from resilience.operations import control

handler404 = "console.errors.not_found"
handler500 = "console.errors.server_error"

urlpatterns = [
    path("healthz", health.healthz),
    path("sign-in/", sign_in.SignIn.as_view(), name="sign-in"),
    path("sign-in/link/", sign_in.by_link),
    path("sign-out/", LogoutView.as_view(), name="sign-out"),
    path("", RedirectView.as_view(pattern_name="tasks")),
    path("tasks/", tasks.task_list, name="tasks"),
    path("tasks/<task_id>/", tasks.task_page, name="task"),
    path("tasks/<task_id>/act/", tasks.act, name="act"),
    path("inbox/", inbox.inbox_page, name="inbox"),
    path("inbox/<item_id>/answer/", inbox.answer, name="answer"),
    path("api/v1/inbox/", api.Inbox.as_view()),
    path("api/v1/inbox/<item_id>/", api.InboxItem.as_view(), name="api-item"),
    path("api/v1/inbox/<item_id>/answer/", api.Answer.as_view()),
    path("api/v1/workflows/", api.Workflows.as_view()),
    path("api/v1/tasks/", api.Tasks.as_view()),
    path("api/v1/tasks/<task_id>/", api.Task.as_view(), name="api-task"),
    path("api/v1/tasks/<task_id>/step/", api.Step.as_view(), name="api-step"),
    path("api/v1/tasks/<task_id>/pause/", api.Act.as_view(operation=control.pause_task)),
    path("api/v1/tasks/<task_id>/resume/", api.Resume.as_view()),
    path("api/v1/tasks/<task_id>/cancel/", api.Act.as_view(operation=control.cancel_task)),
    path("api/v1/tasks/<task_id>/rollback/", api.Act.as_view(operation=control.roll_back_task)),
    path("api/v1/tasks/<task_id>/edit/", api.Edit.as_view()),
]
