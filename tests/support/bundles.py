"""Evidence bundles as files."""

import zipfile


async def download(api, path, **query):
    response = await api.request("GET", "/v1/export", params=query)
    assert response.status_code == 200, response.text
    path.write_bytes(response.content)
    return path


def files_of(bundle):
    with zipfile.ZipFile(bundle) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(path, files, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return path
