"""Installs conda-forge's MinIO, for the `s3` stage of the Dockerfile."""

import asyncio

import rattler


async def main():
    packages = await rattler.solve(
        ["conda-forge"], ["minio-server 2025.01.20.*"], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(packages, "/opt/minio", show_progress=False)


asyncio.run(main())
