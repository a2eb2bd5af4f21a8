import pytest


@pytest.fixture
def get(admin_client):
    def text_of(address, status=200):
        response = admin_client.get(address)
        assert response.status_code == status
        return response.getvalue().decode()

    return text_of
