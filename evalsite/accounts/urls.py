from django.urls import path

from evalsite.accounts.views import account, activity, sharing, users

urlpatterns = [
    path("account/", account.account, name="account"),
    path("tokens/", account.token_list, name="tokens"),
    path("tokens/<int:pk>/revoke/", account.revoke_token, name="token-revoke"),
    path("users/", users.user_list, name="users"),
    path("users/<int:pk>/", users.change, name="user-change"),
    path("activity/", activity.activity, name="activity"),
    path("shares/", sharing.share_list, name="shares"),
    path("shares/<int:pk>/revoke/", sharing.revoke, name="share-revoke"),
    path("shared/<slug:key>/", sharing.shared_leaderboard, name="shared-leaderboard"),
]
