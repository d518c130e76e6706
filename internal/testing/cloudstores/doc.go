// Package cloudstores tests that the stores for S3, GCS, Azure and signed URLs treat
// the same scripted HTTP replies alike.
//
// The tests are not beside the HTTP code that those stores share, because a user of one
// cloud would then have the SDKs of all three in their go.sum.
package cloudstores
