def files(repository, revision):
    return repository.git("ls-tree", "-r", "--name-only", revision).splitlines()


def test_a_commit_changes_only_the_files_that_it_names(git_repo):
    git_repo.commit({"a/one.yaml": "1", "a/two.yaml": "2", "b/x": b"\xff", ".gitignore": "*"})
    commit = git_repo.commit({"a/one.yaml": "one", "b": None})
    assert git_repo.git("rev-parse", "HEAD") == commit
    assert files(git_repo, commit) == [".gitignore", "a/one.yaml", "a/two.yaml"]
    assert git_repo.git("show", "main:a/one.yaml") == "one"


def test_a_new_branch_starts_from_main_and_leaves_it_alone(git_repo):
    base = git_repo.commit({"a": "1"})
    git_repo.commit({"b": "2"}, branch="hotfix/1")
    assert git_repo.git("rev-parse", "hotfix/1^", "main").split() == [base, base]
    assert files(git_repo, "hotfix/1") == ["a", "b"]


def test_a_commit_may_change_nothing_or_only_delete(git_repo):
    git_repo.commit({})
    git_repo.commit({"a": "1"})
    assert files(git_repo, git_repo.commit({"a": None})) == []
