"""boto3, for the operations and corners that the other clients do not reach."""

from __future__ import annotations

import base64
import hashlib
import io
import random
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

from botocore.exceptions import ClientError

from gateways import Case, run


def crc32(content: bytes) -> str:
    return base64.b64encode(zlib.crc32(content).to_bytes(4, "big")).decode()


class Boto3(Case):
    def setUp(self) -> None:
        super().setUp()
        self.plain, self.secure = (gateway.python("boto3", "s3") for gateway in (self.http, self.https))
        self.addCleanup(self.plain.close)
        self.addCleanup(self.secure.close)
        self.at = {"Bucket": self.bucket, "Key": "key"}

    @contextmanager
    def refused(self, code: str) -> Iterator[None]:
        with self.assertRaises(ClientError) as caught:
            yield
        self.assertEqual(caught.exception.response["Error"]["Code"], code)

    def test_2500_odd_keys_page_in_order(self) -> None:
        marks = [" ", "+", "%", "=", "&", "中文", "%2F", "-", "/", "<"]
        keys = sorted((f"{number // 20}{marks[number % 10]}{number}" for number in range(2500)), key=str.encode)
        with ThreadPoolExecutor(10) as pool:
            list(pool.map(lambda key: self.plain.put_object(Bucket=self.bucket, Key=key), keys))
        rolled_up = sorted({"".join(key.partition("/")[:2]) for key in keys}, key=str.encode)
        for operation in ["list_objects", "list_objects_v2"]:
            paginate = self.plain.get_paginator(operation).paginate
            pages = [[entry["Key"] for entry in page["Contents"]] for page in paginate(Bucket=self.bucket)]
            self.assertEqual(pages, [keys[:1000], keys[1000:2000], keys[2000:]])
            pages = paginate(Bucket=self.bucket, Delimiter="/", PaginationConfig={"PageSize": 97})
            names = list(pages.search("[Contents[].Key, CommonPrefixes[].Prefix][]"))
            self.assertEqual(sorted(filter(None, names), key=str.encode), rolled_up)
        for start in range(0, 2500, 1000):
            batch = [{"Key": key} for key in keys[start : start + 1000]]
            self.assertEqual(self.plain.delete_objects(Bucket=self.bucket, Delete={"Objects": batch})["Deleted"], batch)
        self.assert_bucket_is_empty()

    def test_checksums_and_empty_bodies(self) -> None:
        for s3 in [self.plain, self.secure]:
            with self.refused("BadDigest"):
                s3.put_object(**self.at, Body=b"content", ChecksumCRC32=crc32(b"other"))
            self.assert_bucket_is_empty()
            for algorithm in ["CRC32", "SHA1", "SHA256"]:
                for content in [b"", random.randbytes(1_500_000)]:
                    tag = s3.put_object(**self.at, Body=content, ChecksumAlgorithm=algorithm)["ETag"]
                    self.assertEqual(tag, f'"{hashlib.md5(content).hexdigest()}"')
            s3.put_object(**self.at, Body=b"content")
            self.assertEqual(s3.get_object(**self.at)["ChecksumCRC32"], crc32(b"content"))
            self.assertNotIn("ContentEncoding", s3.head_object(**self.at))
            s3.delete_object(**self.at)

    def test_presigned_urls(self) -> None:
        def status(method: str, operation: str, seconds: int, headers: dict[str, str], **parameters: str) -> int:
            url = urlsplit(self.plain.generate_presigned_url(operation, {**self.at, **parameters}, seconds))
            with closing(HTTPConnection(url.netloc)) as connection:
                connection.request(method, f"{url.path}?{url.query}", headers=headers)
                return connection.getresponse().status

        week = 7 * 24 * 3600
        self.assertEqual(status("PUT", "put_object", week + 1, {}), 400)
        self.assert_bucket_is_empty()
        self.assertEqual(status("PUT", "put_object", week, {}), 200)
        self.assertEqual(status("GET", "get_object", week, {}), 200)
        run("dfs", "put", "-", "/Odd_Name/a", stdin=b"native")
        source = "Odd_Name/a"
        self.assertEqual(status("PUT", "copy_object", 60, {"x-amz-copy-source": source}, CopySource=source), 200)
        self.assertEqual(self.plain.get_object(**self.at)["Body"].read(), b"native")

    def test_an_upload_goes_on_at_another_gateway(self) -> None:
        parts = [random.randbytes(size) for size in (5_500_000, 6_000_001, 7)]
        headers = {"ContentType": "text/csv", "Metadata": {"mtime": "12.5"}}
        upload = {**self.at, "UploadId": self.plain.create_multipart_upload(**self.at, **headers)["UploadId"]}
        self.plain.upload_part(**upload, PartNumber=2, Body=b"replaced")
        for number in (3, 1, 2):
            self.secure.upload_part(**upload, PartNumber=number, Body=parts[number - 1])
        self.assert_bucket_is_empty()
        for key in ["d/1", "d/2", "d/2", "z"]:
            self.plain.create_multipart_upload(Bucket=self.bucket, Key=key)
        singly = {"PaginationConfig": {"PageSize": 1}}
        paginate = self.plain.get_paginator("list_multipart_uploads").paginate
        uploads = paginate(Bucket=self.bucket, Delimiter="/", **singly)
        self.assertEqual(list(uploads.search("[Uploads[].Key, CommonPrefixes[].Prefix][]")), ["d/", "key", "z"])

        pages = self.plain.get_paginator("list_parts").paginate(**upload, **singly)
        listed = {"Parts": list(pages.search("Parts[].{PartNumber: PartNumber, ETag: ETag}"))}
        with self.refused("BadDigest"):
            self.plain.complete_multipart_upload(**upload, MultipartUpload=listed, ChecksumCRC32=crc32(b"other"))
        digests = b"".join(hashlib.md5(part).digest() for part in parts)
        for s3 in [self.plain, self.secure]:
            done = s3.complete_multipart_upload(**upload, MultipartUpload=listed, ChecksumCRC32=crc32(b"".join(parts)))
            self.assertEqual(done["ETag"], f'"{hashlib.md5(digests).hexdigest()}-3"')
        found = self.plain.get_object(**self.at)
        self.assertTrue(found["Body"].read() == b"".join(parts))
        self.assertEqual({name: found[name] for name in headers}, headers)
        with self.refused("NoSuchUpload"):
            self.plain.abort_multipart_upload(**upload)

    def test_any_delimiter_groups_keys_versions_and_uploads(self) -> None:
        keys = ["a b", "a+1", "a+2/x", "a/b+c", "b+", "c"]
        for key in keys:
            self.plain.put_object(Bucket=self.bucket, Key=key, Body=key.encode())
            self.plain.create_multipart_upload(Bucket=self.bucket, Key=key)
        for operation, field in [
            ("list_objects", "Contents"),
            ("list_objects_v2", "Contents"),
            ("list_object_versions", "Versions"),
            ("list_multipart_uploads", "Uploads"),
        ]:
            paginate = self.plain.get_paginator(operation).paginate
            pages = paginate(Bucket=self.bucket, Delimiter="+", PaginationConfig={"PageSize": 1})
            names = list(pages.search(f"[{field}[].Key, CommonPrefixes[].Prefix][]"))
            self.assertEqual(names, ["a b", "a+", "a/b+", "b+", "c"], operation)
            self.assertEqual({page["Delimiter"] for page in pages}, {"+"})

        self.assertNotIn("Status", self.plain.get_bucket_versioning(Bucket=self.bucket))
        versions = self.plain.list_object_versions(Bucket=self.bucket)["Versions"]
        shown = [(version["Key"], version["VersionId"], version["IsLatest"], version["Size"]) for version in versions]
        self.assertEqual(shown, [(key, "null", True, len(key)) for key in keys])
        batch = [{"Key": key, "VersionId": "null"} for key in keys]
        self.plain.delete_objects(Bucket=self.bucket, Delete={"Objects": batch})
        self.assert_bucket_is_empty()

    def test_tags_are_set_copied_and_removed(self) -> None:
        s3 = self.plain

        def tags(key: str) -> dict[str, str]:
            return {tag["Key"]: tag["Value"] for tag in s3.get_object_tagging(Bucket=self.bucket, Key=key)["TagSet"]}

        def tagging(pairs: dict[str, str]) -> dict[str, list[dict[str, str]]]:
            return {"TagSet": [{"Key": key, "Value": value} for key, value in pairs.items()]}

        def described(key: str) -> list[object]:
            head = s3.head_object(Bucket=self.bucket, Key=key, ChecksumMode="ENABLED")
            return [head.get(name) for name in ["ETag", "LastModified", "Metadata", "ChecksumCRC32"]]

        s3.put_object(**self.at, Body=b"content", Tagging="a%20b=c%26d&bare", Metadata={"m": "1"})
        self.assertEqual((tags("key"), s3.get_object(**self.at)["TagCount"]), ({"a b": "c&d", "bare": ""}, 2))
        run("dfs", "put", "-", f"/{self.bucket}/native", stdin=b"native")
        largest = {f"{number}é+".ljust(128, "k"): "<=".ljust(256, "v") for number in range(10)}
        for key in ["key", "native"]:
            before = described(key)
            s3.put_object_tagging(Bucket=self.bucket, Key=key, Tagging=tagging(largest))
            self.assertEqual((tags(key), described(key)), (largest, before))
        with self.refused("InvalidTag"):
            s3.put_object_tagging(**self.at, Tagging=tagging({**largest, "eleventh": ""}))
        with self.refused("NoSuchKey"):
            s3.put_object_tagging(Bucket=self.bucket, Key="missing", Tagging=tagging(largest))

        copy = {"Bucket": self.bucket, "Key": "copy", "CopySource": self.at}
        s3.copy_object(**copy, MetadataDirective="REPLACE")
        self.assertEqual((tags("copy"), described("copy")[2]), (largest, {}))
        s3.copy_object(**copy, TaggingDirective="REPLACE", Tagging="new=1")
        self.assertEqual((tags("copy"), described("copy")[2]), ({"new": "1"}, {"m": "1"}))
        s3.put_object(Bucket=self.bucket, Key="empty", Tagging="a=b")
        with self.refused("NotImplemented"):
            s3.copy_object(Bucket=self.bucket, Key="folder/", CopySource=f"{self.bucket}/empty")
        s3.delete_object_tagging(**self.at)
        s3.put_object(Bucket=self.bucket, Key="copy")
        self.assertEqual([tags("key"), tags("copy")], [{}, {}])

        s3.put_bucket_tagging(Bucket=self.bucket, Tagging=tagging({"team": "logs"}))
        self.assertEqual(s3.get_bucket_tagging(Bucket=self.bucket)["TagSet"], [{"Key": "team", "Value": "logs"}])
        s3.delete_bucket_tagging(Bucket=self.bucket)
        with self.refused("NoSuchTagSet"):
            s3.get_bucket_tagging(Bucket=self.bucket)

    def test_parts_and_their_checksums_are_kept(self) -> None:
        s3, parts = self.plain, [random.randbytes(70_000), b"", b"copied"]
        s3.put_object(Bucket=self.bucket, Key="source", Body=parts[2])
        source = {"Bucket": self.bucket, "Key": "source"}
        every = ["ETag", "Checksum", "ObjectParts", "StorageClass", "ObjectSize"]

        def sha256(content: bytes) -> str:
            return base64.b64encode(hashlib.sha256(content).digest()).decode()

        cases = [("SHA256", sha256, ""), ("CRC32", crc32, ""), ("CRC32", crc32, "FULL_OBJECT")]
        for algorithm, checksum, kind in cases:
            field, sums = f"Checksum{algorithm}", [checksum(part) for part in parts]
            whole = checksum(b"".join(parts)) if kind else checksum(b"".join(map(base64.b64decode, sums))) + "-3"
            expected = {field: whole, "ChecksumType": kind or "COMPOSITE"}
            chosen = {"ChecksumAlgorithm": algorithm, **({"ChecksumType": kind} if kind else {})}
            upload = {**self.at, "UploadId": s3.create_multipart_upload(**self.at, **chosen)["UploadId"]}
            sent = [s3.upload_part(**upload, PartNumber=number, Body=parts[number // 4]) for number in (1, 4)]
            sent.append(s3.upload_part_copy(**upload, PartNumber=9, CopySource=source)["CopyPartResult"])
            self.assertEqual([part[field] for part in sent], sums)
            self.assertEqual(s3.list_parts(**upload)["ChecksumAlgorithm"], algorithm)
            listed = {
                "Parts": [{"PartNumber": at, "ETag": part["ETag"]} for at, part in zip((1, 4, 9), sent, strict=True)]
            }
            answers = [s3.complete_multipart_upload(**upload, MultipartUpload=listed) for _repeat in range(2)]
            answers.append(s3.get_object(**self.at, ChecksumMode="ENABLED"))
            self.assertEqual([{name: answer[name] for name in expected} for answer in answers], [expected] * 3)
            self.assertTrue(answers[2]["Body"].read() == b"".join(parts))

            for number, part in enumerate(parts, 1):
                got = s3.get_object(**self.at, PartNumber=number, ChecksumMode="ENABLED")
                self.assertEqual((got["Body"].read(), got[field], got["PartsCount"]), (part, sums[number - 1], 3))
            found = s3.get_object_attributes(**self.at, ObjectAttributes=every, PartNumberMarker=1, MaxParts=1)
            self.assertEqual((found["ETag"], found["ObjectSize"]), (answers[0]["ETag"].strip('"'), 70_006))
            self.assertEqual(found["Checksum"], {**expected, field: whole.removesuffix("-3")})
            paging = {"PartNumberMarker": 1, "NextPartNumberMarker": 2, "MaxParts": 1, "IsTruncated": True}
            second = {"PartNumber": 2, "Size": 0, field: sums[1]}
            self.assertEqual(found["ObjectParts"], {"TotalPartsCount": 3, "Parts": [second], **paging})

        self.assertEqual(s3.get_object(**source, PartNumber=1)["Body"].read(), parts[2])
        with self.refused("InvalidPart"):
            s3.get_object(**source, PartNumber=2)
        found = s3.get_object_attributes(**source, ObjectAttributes=["ObjectParts", "ObjectSize"])
        self.assertEqual([name for name in every if name in found], ["ObjectSize"])

    def test_a_managed_transfer_keeps_checksum_and_tags(self) -> None:
        content = random.randbytes(9_000_000)
        self.secure.upload_fileobj(io.BytesIO(content), **self.at, ExtraArgs={"Tagging": "a=b"})
        head = self.plain.head_object(**self.at, ChecksumMode="ENABLED")
        self.assertEqual((head["ChecksumType"], head["ChecksumCRC32"][-2:]), ("COMPOSITE", "-2"))
        self.assertEqual(self.plain.get_object_tagging(**self.at)["TagSet"], [{"Key": "a", "Value": "b"}])
        self.plain.copy_object(Bucket=self.bucket, Key="copy", CopySource=self.at)
        last = self.plain.get_object(Bucket=self.bucket, Key="copy", PartNumber=2)
        self.assertTrue(last["Body"].read() == content[8 << 20 :])

    def test_any_top_level_folder_is_a_bucket(self) -> None:
        run("dfs", "put", "-", "/My_Data/a b", stdin=b"native")
        self.assertIn("My_Data", [bucket["Name"] for bucket in self.plain.list_buckets()["Buckets"]])
        self.plain.copy_object(**self.at, CopySource={"Bucket": "My_Data", "Key": "a b"})
        self.assertEqual(self.plain.get_object(**self.at)["Body"].read(), b"native")
        self.assertEqual(self.plain.get_object_tagging(**self.at)["TagSet"], [])
        self.assertIsNone(self.plain.get_bucket_location(Bucket="My_Data")["LocationConstraint"])
        with self.refused("BucketAlreadyOwnedByYou"):
            self.plain.create_bucket(Bucket="My_Data")
        with self.refused("BucketNotEmpty"):
            self.plain.delete_bucket(Bucket="My_Data")
        with self.refused("NotImplemented"):
            self.plain.get_bucket_policy(Bucket="My_Data")
