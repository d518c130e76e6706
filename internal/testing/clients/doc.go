// Package clients runs other people's Kafka clients through the gateway, on real
// Kafka whose own tier is an empty folder, so that any tiered fetch that reaches it fails.
//
// KTIER_CLIENTS names the folder that .ci/clients.sh prints. Without it the tests skip,
// unless CI is "true", when they fail. The Spark test runs only if KTIER_SPARK names
// the folder that ".ci/clients.sh spark" prints.
package clients
