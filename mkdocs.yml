# `.venv/bin/mkdocs serve` shows the site, and `.venv/bin/mkdocs build` writes it to site/.
site_name: Towpath
strict: true

theme:
  name: readthedocs
  highlightjs: false  # It would be fetched from a CDN.
extra_css: [site.css]

hooks: [docs/mkdocs_hooks.py]
exclude_docs: |
  *.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - tutorial.md
  - concepts.md
  - How-to guides:
      - how-to/install.md
      - how-to/use-managed-kafka.md
      - how-to/add-a-cluster.md
      - how-to/use-a-cloud-registry.md
      - how-to/add-an-app.md
      - how-to/add-many-apps.md
      - how-to/deploy-an-artifact.md
      - how-to/patch-an-app.md
      - how-to/give-access.md
      - how-to/sign-in.md
      - how-to/release-on-every-push.md
      - how-to/release-from-ci.md
      - how-to/plan-a-commit.md
      - how-to/plan-pull-requests.md
      - how-to/require-an-approval.md
      - how-to/require-outside-checks.md
      - how-to/watch-a-rollout.md
      - how-to/follow-the-night.md
      - how-to/send-notifications.md
      - how-to/release-a-product.md
      - how-to/roll-back.md
      - how-to/recall-a-release.md
      - how-to/find-what-runs-where.md
      - how-to/handle-an-incident.md
      - how-to/recover-from-an-outage.md
      - how-to/monitor.md
      - how-to/back-up-and-restore.md
      - how-to/move-to-kafka.md
      - how-to/rotate-keys.md
      - how-to/audit-releases.md
      - how-to/move-from-argo-cd.md
      - how-to/move-from-flux.md
      - how-to/move-from-other-tools.md
      - how-to/keep-your-deployer.md
  - Reference:
      - Commands: reference/commands.md
      - Documents: reference/documents.md
      - Settings: reference/settings.md
      - Events: reference/events.md
      - reference/configuration.md
      - reference/pipelines.md
      - reference/gates.md
      - reference/rollouts.md
      - reference/plans.md
      - reference/products.md
      - reference/sources.md
      - reference/images.md
      - reference/steps.md
      - reference/applying.md
      - reference/health.md
      - reference/cli.md
      - reference/converting.md
      - reference/web.md
      - reference/api.md
      - reference/notifications.md
      - reference/discovery.md
      - reference/forges.md
      - reference/installation.md
      - reference/agent.md
      - reference/bus.md
      - reference/journal.md
      - reference/sandbox.md
      - reference/monitoring.md
      - reference/delivery.md
      - reference/security.md
      - reference/limits.md
      - reference/compatibility.md
  - Internals:
      - internals/architecture.md
      - internals/contributing.md
      - internals/extending.md
      - internals/products.md
      - internals/journal-index.md
      - internals/reliability.md
      - internals/performance.md
      - internals/health-accuracy.md
