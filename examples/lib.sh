# What the examples share. It stands in for a team's Git server and build system.
set -eu

# begin NAME: moves into a copy of the example, in which each folder under repos/ is a Git repository.
# A release never changes, so a further run needs another app: $name is NAME, then NAME2, and so on.
begin() {
  if [ -z "${SANDBOX_REPO:-}" ]; then
    echo "first run: towpath sandbox up DIR --clusters lab,us,eu,ap && . DIR/env" >&2
    exit 2
  fi
  example=$(cd "$(dirname "$0")" && pwd)
  sandbox=$(dirname "$SANDBOX_REPO")
  name=$1 run=1
  while [ -e "$sandbox/examples/$name" ]; do
    run=$((run + 1)) name=$1$run
  done
  mkdir -p "$sandbox/examples/$name"
  cd "$sandbox/examples/$name"
  (cd "$example" && find . -type f ! -name run.sh) | while read -r file; do
    copy=$(echo "$file" | sed "s|$1|$name|g")
    mkdir -p "$(dirname "$copy")"
    sed -e "s|$1|$name|g" -e "s|https://git.example.com/acme/\(.*\)\.git|$PWD/repos/\1|" "$example/$file" >"$copy"
  done
  for repo in repos/*; do
    git init --quiet --initial-branch=main "$repo"
    commit "$repo" "Add $name" >/dev/null
  done
  echo "working as $name in $PWD"
}

# chapter TITLE: with PAUSE=1, it leaves you time to look at the clusters.
chapter() {
  printf '\n== %s\n' "$1"
  if [ -n "${PAUSE:-}" ]; then
    echo "(press Enter to go on)"
    read -r _
  fi
}

towpath() {
  echo "\$ towpath $*"
  command towpath "$@"
}

# exits CODE COMMAND...: for a command that the story expects to fail (1) or to be left waiting (3).
exits() (
  wanted=$1 code=0
  shift
  "$@" || code=$?
  if [ "$code" != "$wanted" ]; then
    echo "the example expected exit code $wanted here, not $code" >&2
    exit 1
  fi
)

# build IMAGE [crash]: agents in a sandbox read every registry through $SANDBOX_REGISTRY.
build() {
  echo "$1" >build-id
  tar -cf layer.tar build-id
  crane append -f layer.tar -t "$SANDBOX_REGISTRY/$1" >>build.log 2>&1
  if [ $# -gt 1 ]; then
    crane mutate "$SANDBOX_REGISTRY/$1" --label "sandbox.behaviour=$2" >>build.log 2>&1
  fi
  echo "built $1${2:+, which will $2}"
}

# edit FILE OLD NEW
edit() {
  sed "s|$2|$3|" "$1" >"$1.new"
  mv "$1.new" "$1"
}

# commit REPO MESSAGE: the user's own Git settings, like signing and hooks, stay out of it.
commit() (
  export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
  git -C "$1" add --all
  git -C "$1" -c user.name=example -c user.email=example@example.com commit --quiet --message "$2"
  git -C "$1" log -1 --format="committed %h to $1: %s"
)

# new_key ROLE: makes ROLE.key, and puts its public half in place of the one in ROLE.yaml.
new_key() {
  public=$(command towpath keygen "$1.key")
  edit "$1.yaml" 'ed25519:[^"]*' "$public"
}

# as ROLE COMMAND...
as() (
  export TOWPATH_KEY="$PWD/$1.key"
  printf '(as %s) ' "$1"
  shift
  "$@"
)

# show CLUSTER/NAMESPACE...: asks the clusters, not Towpath.
show() {
  for target; do
    kubectl --context "${target%/*}" --namespace "${target#*/}" get deployments --output go-template="
      {{- range .items}}{{printf \"%-26s%-8s\" \"$target\" .metadata.name -}}
        {{printf \"release %-10s\" (index .metadata.annotations \"towpath.dev/release\") -}}
        {{range (index .spec.template.spec.containers 0).env}}{{if .value}} {{.name}}={{.value}}{{end}}{{end}}
{{else}}{{printf \"%-26s\" \"$target\"}}nothing
{{end}}"
  done
}
