"""What an administrator does, through the API or the command."""

from tests.support.commands import ONRECORD, execute


async def hold(api, name="Matter 1", status=200, **scope):
    return await api.post("/v1/holds", {"name": name, **scope}, status=status)


async def release(api, placed, status=200):
    return await api.post(f"/v1/holds/{placed['id']}/release", {}, status=status)


async def is_erased(api, conversation):
    status = (await api.request("GET", f"/v1/conversations/{conversation}/messages")).status_code
    assert status in (200, 410)
    return status == 410


async def command(world, *arguments, **options):
    """Run `onrecord`, and give all that it printed."""
    variables = world.variables | {"COLUMNS": "200"}
    return "".join(await execute(*ONRECORD, *arguments, variables=variables, **options))
