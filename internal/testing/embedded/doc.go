// Package embedded runs a tiered Kafka cluster inside the process: kfake, a
// bucket, and the part of a broker that ties them together.
//
//	cluster, err := embedded.Start(embedded.Options{})
//	defer cluster.Close()
//	topic, err := cluster.CreateTopic("orders", 3)
//	// Produce with kgo.NewClient(cluster.ClientOpts()...), then:
//	err = cluster.Tier("orders", embedded.TierOptions{SegmentBytes: 64 << 10})
//	// Consume with cluster.Reader(), or through cluster.StorageURL(), then:
//	remote, local := cluster.TieredBytesServed()
//
// # Topics
//
// A live topic is held by kfake, and ordinary clients produce to it. Any topic
// made through kfake or an admin client is one.
//
// A scripted topic ([Cluster.ScriptTopic]) has a log that the test writes
// through [Partition]: raw batches, clean and unclean elections, and any range
// as a segment. Clients consume it with or without a group, but cannot produce
// to it, or delete it or its records. The metadata topic is a scripted topic,
// so [Partition.SetLogStart] cuts its history. Package recorded builds scripted
// topics from a real cluster's files.
//
// [Cluster.Tier] and the segment methods of Partition work on both kinds.
//
// # The broker side
//
// A fetch below the local log start is a remote read. It returns bytes of one
// segment, is out of range if no finished segment on the leader's lineage holds
// the offset, and fails after [Cluster.FailRemoteReads]. The bytes come from
// the broker's own copy of the log, so nothing done to the bucket changes them.
// [Cluster.Stats] counts what was served, [Cluster.Deny] revokes access to a
// topic, and [Cluster.SetKIP1248] makes brokers answer with locations.
//
// Unlike Kafka, the brokers grant no fetch sessions, never cut a reply's last
// batch, never run on into a dead branch, and keep a scripted partition's high
// watermark at its log end.
//
// # Hooks and faults
//
// Each broker is a listener in front of kfake. It passes every request on, and
// then rewrites the reply if it is a Fetch, ListOffsets, OffsetForLeaderEpoch
// or Metadata, or carries a scripted topic's ID. So the control hooks, faults,
// SASL and ACLs of [Cluster.Kafka] apply to both kinds of topic, except that:
//
//   - To kfake, a scripted topic is empty and has another ID. Select it by
//     name. Its own log decides on OFFSET_OUT_OF_RANGE, NOT_LEADER_OR_FOLLOWER
//     and the two epoch errors, so a fault with one of those has no effect.
//   - Tiering a live topic fetches from kfake, with the rack [BrokerRack].
//
// [Cluster.OnReply] sees requests and replies as the client does, and may
// change any reply.
package embedded
