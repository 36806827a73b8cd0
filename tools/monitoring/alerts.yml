# Prometheus alert rules for Chunkmill. Scrape all masters and nodes of one cluster under one job name.
# The rules for quotas need the scraper to send the metrics-token, even on loopback.
groups:
  - name: chunkmill
    rules:
      - alert: ChunkmillNoLeader
        expr: max by (job) (chunkmill_master_is_leader) == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: 'No master leads the cluster.'
          description: 'Start a majority of the masters, and run "chunkmill doctor".'
      - alert: ChunkmillNoMasterScraped
        expr: absent(chunkmill_master_is_leader)
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: 'Prometheus reaches no master.'
          description: 'Check that the masters run, and that [web] listen and metrics-token are set in their daemon.toml.'
      - alert: ChunkmillMasterDown
        expr: min by (job, master) (chunkmill_cluster_master_up) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'The master {{ $labels.master }} does not answer the leader.'
          description: 'Start it, or replace it before another master fails.'
      - alert: ChunkmillNodeDown
        expr: max by (job) (chunkmill_cluster_nodes{state="dead"}) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'Nodes are dead: {{ $value }}.'
          description: '"chunkmill status" names them. Start them, or revoke those that are gone for good.'
      - alert: ChunkmillDiskFailed
        expr: max by (job, node) (chunkmill_cluster_node_bad_disks) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'A disk of {{ $labels.node }} has failed or takes no writes.'
          description: 'Run "chunkmill doctor", replace the disk, and run "chunkmill use-disk".'
      - alert: ChunkmillChunksMissing
        expr: max by (job) (chunkmill_chunks_missing) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: 'Chunks have no good replica on a live node: {{ $value }}.'
          description: 'Bring back the nodes that are down. "dfs fsck" names the damaged files.'
      - alert: ChunkmillRepairStalled
        expr: max by (job) (chunkmill_chunks_under_replicated) > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: 'Chunks have lacked replicas for an hour: {{ $value }}.'
          description: 'See "chunkmill status". Repair needs enough live nodes with free space.'
      - alert: ChunkmillSafeMode
        expr: max by (job) (chunkmill_safe_mode) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: 'The cluster is in safe mode, and frees no space.'
          description: 'Look at "chunkmill kept", then run "chunkmill release".'
      - alert: ChunkmillMetadataCopyStale
        expr: max by (job) (chunkmill_chunks) unless min by (job) (chunkmill_metadata_copy_lag_seconds) <= 60
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: 'No node has a recent copy of the metadata.'
          description: 'Run "chunkmill doctor", and take a backup meanwhile.'
      - alert: ChunkmillClusterAlmostFull
        expr: sum by (job) (chunkmill_cluster_node_free_bytes) / sum by (job) (chunkmill_cluster_node_free_bytes + chunkmill_cluster_node_used_bytes) < 0.1
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: 'The cluster has {{ $value | humanizePercentage }} of its space free.'
          description: 'See "dfs df". Run "dfs trash empty", remove files, or add nodes.'
      - alert: ChunkmillNodeAlmostFull
        expr: max by (job, node) (chunkmill_cluster_node_free_bytes / (chunkmill_cluster_node_free_bytes + chunkmill_cluster_node_used_bytes)) < 0.05
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.node }} has {{ $value | humanizePercentage }} of its space free.'
          description: 'Run "chunkmill balance", or add a disk.'
      - alert: ChunkmillSpaceQuotaAlmostUsed
        expr: max by (job, path) (chunkmill_quota_used_bytes / chunkmill_quota_limit_bytes) > 0.9
        for: 15m
        labels:
          severity: info
        annotations:
          summary: '{{ $labels.path }} uses {{ $value | humanizePercentage }} of its quota of space.'
          description: 'Remove files there, or raise the limit with "dfs quota set".'
      - alert: ChunkmillFileQuotaAlmostUsed
        expr: max by (job, path) (chunkmill_quota_used_files / chunkmill_quota_limit_files) > 0.9
        for: 15m
        labels:
          severity: info
        annotations:
          summary: '{{ $labels.path }} uses {{ $value | humanizePercentage }} of its quota of files.'
          description: 'Remove files there, or raise the limit with "dfs quota set".'
      - alert: ChunkmillMixedReleases
        expr: count by (job) (count by (job, version) (chunkmill_build_info)) > 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: 'The daemons run different releases.'
          description: 'Install one release everywhere. Until then nothing is repaired or deleted.'
