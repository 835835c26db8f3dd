import pytest

from towpath.model.errors import InputError
from towpath.runtime.tls import web_trust
from towpath.sandbox.clusters import write_server_identity


def test_a_session_trusts_the_system_unless_a_file_is_named(tmp_path):
    files = write_server_identity(tmp_path)
    assert web_trust(None) is web_trust(None, only=True) is True
    [own] = web_trust(files.authority, only=True).get_ca_certs()
    assert own in web_trust(files.authority).get_ca_certs()
    with pytest.raises(InputError, match="holds no certificate"):
        web_trust(files.key)
