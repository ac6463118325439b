// Package interop tests keel under real SDKs, against loopback servers. It is a
// module of its own so that those SDKs stay out of keel's go.mod.
//
// The tests build their clients with the recipes that docs/sdks.md shows.
package interop
