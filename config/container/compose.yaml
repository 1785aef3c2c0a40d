# A primary, and two secondaries that follow its catalog. docs/container.md says how to start them.

x-zonecast: &zonecast
  image: zonecast
  read_only: true
  cap_drop: [ALL]
  restart: unless-stopped
  secrets: [xfr]

services:
  primary:
    <<: *zonecast
    volumes:
      - ./primary.toml:/etc/zonecast/zonecast.toml:ro
      - ../../zones:/etc/zonecast/zones:ro
      - primary:/var/lib/zonecast
    networks: { dns: { ipv4_address: 172.30.53.10 } }
  ns1:
    <<: *zonecast
    volumes:
      - ./secondary.toml:/etc/zonecast/zonecast.toml:ro
      - ns1:/var/lib/zonecast
    networks: { dns: { ipv4_address: 172.30.53.2 } }
    ports: ["127.0.0.1:5301:5300/udp", "127.0.0.1:5301:5300/tcp"]
  ns2:
    <<: *zonecast
    volumes:
      - ./secondary.toml:/etc/zonecast/zonecast.toml:ro
      - ns2:/var/lib/zonecast
    networks: { dns: { ipv4_address: 172.30.53.3 } }
    ports: ["127.0.0.1:5302:5300/udp", "127.0.0.1:5302:5300/tcp"]

secrets:
  xfr: { file: xfr.secret }

volumes: { primary: {}, ns1: {}, ns2: {} }

networks:
  dns:
    ipam: { config: [{ subnet: 172.30.53.0/24 }] }
