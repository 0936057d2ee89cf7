# A Slack app for paseo-flow, using Socket Mode. For the Events API instead, set `socket_mode_enabled` to false and give
# `event_subscriptions` and `interactivity` each `request_url: https://<host>/webhooks/<connection>`.
display_information:
  name: Paseo
  description: Runs workflows of coding agents when it is mentioned.
features:
  bot_user:
    display_name: Paseo
    always_online: true
oauth_config:
  scopes:
    bot:
      - app_mentions:read
      - channels:history
      - chat:write
      - files:read
      - groups:history
      - reactions:write
      - users:read
settings:
  event_subscriptions:
    bot_events:
      - app_mention
  interactivity:
    is_enabled: true
  org_deploy_enabled: false
  socket_mode_enabled: true
  token_rotation_enabled: false
