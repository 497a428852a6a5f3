SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA ccs;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE ccs.heads (
    key text NOT NULL COLLATE pg_catalog."C",
    version bigint DEFAULT 0 NOT NULL,
    top bigint DEFAULT 0 NOT NULL,
    digest text DEFAULT ''::text NOT NULL,
    held text,
    purged bigint DEFAULT 0 NOT NULL,
    created_at double precision,
    ttl double precision,
    expires_at double precision,
    lease text,
    lease_holder text,
    lease_until double precision,
    unfinished boolean GENERATED ALWAYS AS ((held <> digest)) STORED
);
CREATE TABLE ccs.history (
    key text NOT NULL COLLATE pg_catalog."C",
    version bigint NOT NULL,
    op text NOT NULL,
    writer text NOT NULL,
    run text NOT NULL,
    at double precision NOT NULL,
    rested_on bigint,
    commit_id text NOT NULL,
    role text NOT NULL,
    superseded_by text,
    kind text NOT NULL,
    digest text NOT NULL,
    retried_at double precision,
    data bytea NOT NULL,
    base bigint
);
CREATE UNLOGGED TABLE ccs.key_locks (
    slot bigint NOT NULL,
    owner bigint NOT NULL
);
CREATE TABLE ccs.meta (
    name text NOT NULL COLLATE pg_catalog."C",
    value text NOT NULL
);
CREATE TABLE ccs.refused (
    seq bigint NOT NULL,
    id text NOT NULL,
    key text NOT NULL COLLATE pg_catalog."C",
    op text NOT NULL,
    code text NOT NULL,
    writer text NOT NULL,
    run text NOT NULL,
    at double precision NOT NULL,
    rested_on bigint,
    current_version bigint NOT NULL,
    kind text NOT NULL,
    digest text NOT NULL,
    data bytea NOT NULL
);
ALTER TABLE ccs.refused ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME ccs.refused_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE ccs.texts (
    seq bigint NOT NULL,
    id text NOT NULL,
    at double precision NOT NULL,
    size bigint NOT NULL,
    body text NOT NULL
);
ALTER TABLE ccs.texts ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME ccs.texts_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE ccs.trace (
    seq bigint NOT NULL,
    at double precision NOT NULL,
    kind text NOT NULL,
    agent text NOT NULL,
    run text NOT NULL,
    key text COLLATE pg_catalog."C",
    version bigint,
    rested_on bigint,
    detail text
);
ALTER TABLE ccs.trace ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME ccs.trace_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE ccs.views (
    session text NOT NULL COLLATE pg_catalog."C",
    agent text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    version bigint NOT NULL,
    detail text NOT NULL,
    at double precision NOT NULL
);
INSERT INTO ccs.heads VALUES ('bytes', 1, 1, 'ee9dafae34b89d062ae86c898c10473f', NULL, 0, 1798520098.925559, NULL, NULL, NULL, NULL, NULL, DEFAULT);
INSERT INTO ccs.heads VALUES ('json', 1, 1, 'a92569d27731c2443b4ab4b068e98d25', NULL, 0, 1798520098.925559, NULL, NULL, NULL, NULL, NULL, DEFAULT);
INSERT INTO ccs.heads VALUES ('plan', 2, 2, 'beaf9e0fb5816debf77e1df21b860999', NULL, 0, 1798520098.925559, NULL, NULL, NULL, NULL, NULL, DEFAULT);
INSERT INTO ccs.heads VALUES ('forgotten', 2, 2, '', NULL, 0, 1798520098.964729, NULL, NULL, NULL, NULL, NULL, DEFAULT);
INSERT INTO ccs.heads VALUES ('purged', 2, 2, '', NULL, 2, 1798520098.980468, NULL, NULL, NULL, NULL, NULL, DEFAULT);
INSERT INTO ccs.heads VALUES ('address/new', 1, 1, '5751ad88d10492faa2cdbc6ad277192c', NULL, 0, 1798520099.012391, 3000000000, 4798520099.01302, NULL, NULL, NULL, DEFAULT);
INSERT INTO ccs.heads VALUES ('address/old', 2, 2, '37da730e6d7b5154aa47187f8ffcd200', NULL, 0, 1798520099.008325, NULL, NULL, NULL, NULL, NULL, DEFAULT);
INSERT INTO ccs.heads VALUES ('leased', 0, 0, '', NULL, 0, NULL, NULL, NULL, '090743b8a3b9fa15', 'ana', 4798520099.024318, DEFAULT);
INSERT INTO ccs.heads VALUES ('rule', 1, 1, '66f40d323d54b1b1ed508641440c1c3c', NULL, 0, 1798520099.035797, NULL, NULL, NULL, NULL, NULL, DEFAULT);
INSERT INTO ccs.heads VALUES ('ccs:pins/rule', 1, 1, '28147a411998bc56191fccce39da5643', NULL, 0, 1798520099.035797, NULL, NULL, NULL, NULL, NULL, DEFAULT);
INSERT INTO ccs.heads VALUES ('ccs:folder/notes', 3, 3, '09645a0ad54f5c659926e4dc73e59453', 'ea14c569d4aca213ae5caa522f2ddeab', 0, 1798520099.071057, NULL, NULL, NULL, NULL, NULL, DEFAULT);
INSERT INTO ccs.history VALUES ('plan', 1, 'write', 'ana', '0b07cd50e7c0cb9f', 1798520098.925559, NULL, 'dc95431cfffb89f7', 'current', NULL, 'text', 'b35c3532efacef87d0a4c7e1d51431d5', NULL, '\x6f6e650a', NULL);
INSERT INTO ccs.history VALUES ('bytes', 1, 'write', 'ana', '0b07cd50e7c0cb9f', 1798520098.925559, NULL, 'dc95431cfffb89f7', 'current', NULL, 'bytes', 'ee9dafae34b89d062ae86c898c10473f', NULL, '\x00ff', NULL);
INSERT INTO ccs.history VALUES ('json', 1, 'write', 'ana', '0b07cd50e7c0cb9f', 1798520098.925559, NULL, 'dc95431cfffb89f7', 'current', NULL, 'json', 'a92569d27731c2443b4ab4b068e98d25', NULL, '\x7b22c3a9223a5b312c322e352c6e756c6c5d7d', NULL);
INSERT INTO ccs.history VALUES ('plan', 2, 'append', 'bob', '96315883cf049f46', 1798520098.944289, 1, 'bc8f38463412a88b', 'current', NULL, 'text', 'beaf9e0fb5816debf77e1df21b860999', NULL, '\x6f6e650a74776f0a', NULL);
INSERT INTO ccs.history VALUES ('forgotten', 1, 'write', 'ana', '0b07cd50e7c0cb9f', 1798520098.964729, NULL, 'ca6c1131ba7dae44', 'current', NULL, 'text', 'cb62cbab9ec2dc0d18f12c4fbadfc546', NULL, '\x77617320666f72676f7474656e', NULL);
INSERT INTO ccs.history VALUES ('forgotten', 2, 'forget', 'ana', '0b07cd50e7c0cb9f', 1798520098.972185, 1, '8f1eed285cede4f5', 'current', NULL, 'absent', '', NULL, '\x', NULL);
INSERT INTO ccs.history VALUES ('purged', 2, 'forget', 'ana', '0b07cd50e7c0cb9f', 1798520098.98809, 1, '99fe67c02840896e', 'current', NULL, 'absent', '', NULL, '\x', NULL);
INSERT INTO ccs.history VALUES ('purged', 1, 'write', 'ana', '0b07cd50e7c0cb9f', 1798520098.980468, NULL, '437692e764d9263f', 'current', NULL, 'purged', '', NULL, '\x', NULL);
INSERT INTO ccs.history VALUES ('address/old', 1, 'write', 'ana', '0b07cd50e7c0cb9f', 1798520099.008325, NULL, '8f0130ea1fe3bbf1', 'current', NULL, 'text', '37da730e6d7b5154aa47187f8ffcd200', NULL, '\x4f736c6f', NULL);
INSERT INTO ccs.history VALUES ('address/new', 1, 'write', 'ana', '0b07cd50e7c0cb9f', 1798520099.012391, NULL, 'b095ded77f73ba19', 'current', NULL, 'text', '5751ad88d10492faa2cdbc6ad277192c', NULL, '\x526f6d65', NULL);
INSERT INTO ccs.history VALUES ('address/old', 2, 'supersede', 'ana', '0b07cd50e7c0cb9f', 1798520099.012391, 1, 'b095ded77f73ba19', 'historical', 'address/new', 'text', '37da730e6d7b5154aa47187f8ffcd200', NULL, '\x4f736c6f', NULL);
INSERT INTO ccs.history VALUES ('rule', 1, 'write', 'pin', '8522f9cee096c4fc', 1798520099.035797, NULL, '1566d38c1e236bc6', 'current', NULL, 'text', '66f40d323d54b1b1ed508641440c1c3c', NULL, '\x41736b206265666f726520796f752064656c65746520616e797468696e672e', NULL);
INSERT INTO ccs.history VALUES ('ccs:pins/rule', 1, 'write', 'pin', '8522f9cee096c4fc', 1798520099.035797, NULL, '1566d38c1e236bc6', 'current', NULL, 'json', '28147a411998bc56191fccce39da5643', NULL, '\x7b22616c77617973223a747275652c226167656e7473223a6e756c6c7d', NULL);
INSERT INTO ccs.history VALUES ('ccs:folder/notes', 1, 'write', 'ana', '0b07cd50e7c0cb9f', 1798520099.071057, NULL, 'ed2de5fb0ac5992e', 'current', NULL, 'text', '09645a0ad54f5c659926e4dc73e59453', NULL, '\x6669727374', NULL);
INSERT INTO ccs.history VALUES ('ccs:folder/notes', 2, 'write', 'ana', '0b07cd50e7c0cb9f', 1798520099.083155, 1, 'bf5b858f2ef6d1f0', 'current', NULL, 'text', 'ea14c569d4aca213ae5caa522f2ddeab', NULL, '\x7365636f6e64', NULL);
INSERT INTO ccs.history VALUES ('ccs:folder/notes', 3, 'restore', 'restore', 'e3acd132da019a49', 1798520099.100167, NULL, '727eca14877119ec', 'current', NULL, 'text', '09645a0ad54f5c659926e4dc73e59453', NULL, '\x6669727374', NULL);
INSERT INTO ccs.meta VALUES ('format', '2');
INSERT INTO ccs.meta VALUES ('id', '8bf1ee373330413f');
INSERT INTO ccs.meta VALUES ('swept', '');
INSERT INTO ccs.meta VALUES ('texts erased', '1798520098.996579');
INSERT INTO ccs.refused OVERRIDING SYSTEM VALUE VALUES (1, '62060580b1e4dbee', 'plan', 'write', 'stale_view', 'ana', '0b07cd50e7c0cb9f', 1798520098.956029, 1, 2, 'text', '71d5f23ad3fa8c2dc38fe633e676dad2', '\x726566757365640a');
INSERT INTO ccs.texts OVERRIDING SYSTEM VALUE VALUES (1, 'abf2e5d138701aeb', 1798520099.1065, 63, '[["Never deploy on Fridays."], ["Get on with it.", "Working."]]');
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (1, 1798520098.9232156, 'write', 'ana', '0b07cd50e7c0cb9f', 'plan', 1, NULL, '{"op":"write","blind":true}');
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (2, 1798520098.923223, 'write', 'ana', '0b07cd50e7c0cb9f', 'bytes', 1, NULL, '{"op":"write","blind":true}');
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (3, 1798520098.9232256, 'write', 'ana', '0b07cd50e7c0cb9f', 'json', 1, NULL, '{"op":"write","blind":true}');
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (4, 1798520098.9417355, 'read', 'cy', 'paused', 'plan', 1, NULL, NULL);
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (5, 1798520098.9429724, 'write', 'bob', '96315883cf049f46', 'plan', 2, 1, '{"op":"append"}');
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (6, 1798520098.958563, 'refusal', 'ana', '0b07cd50e7c0cb9f', 'plan', 2, 1, '{"code":"stale_view"}');
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (7, 1798520098.9635415, 'write', 'ana', '0b07cd50e7c0cb9f', 'forgotten', 1, NULL, '{"op":"write","blind":true}');
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (8, 1798520098.9712148, 'forget', 'ana', '0b07cd50e7c0cb9f', 'forgotten', 2, 1, '{"op":"forget"}');
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (9, 1798520098.97946, 'write', 'ana', '0b07cd50e7c0cb9f', 'purged', 1, NULL, '{"op":"write","blind":true}');
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (10, 1798520098.9871626, 'forget', 'ana', '0b07cd50e7c0cb9f', 'purged', 2, 1, '{"op":"forget"}');
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (11, 1798520099.007196, 'write', 'ana', '0b07cd50e7c0cb9f', 'address/old', 1, NULL, '{"op":"write","blind":true}');
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (12, 1798520099.0115433, 'write', 'ana', '0b07cd50e7c0cb9f', 'address/new', 1, NULL, '{"op":"write","blind":true}');
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (13, 1798520099.011549, 'write', 'ana', '0b07cd50e7c0cb9f', 'address/old', 2, 1, '{"op":"supersede","role":"historical","superseded_by":"address/new"}');
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (14, 1798520099.0251665, 'lease', 'ana', '0b07cd50e7c0cb9f', 'leased', NULL, NULL, '{"ttl":3000000000.0}');
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (15, 1798520099.026354, 'model-call', 'eli', '507c454892d4e6f6', NULL, NULL, NULL, '{"messages":2}');
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (16, 1798520099.0272, 'compaction', 'eli', '507c454892d4e6f6', NULL, NULL, NULL, '{"dropped":1,"left":2,"text":"abf2e5d138701aeb"}');
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (17, 1798520099.0272074, 'model-call', 'eli', '507c454892d4e6f6', NULL, NULL, NULL, '{"messages":2}');
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (18, 1798520099.0289252, 'read', 'dee', 'mid-turn', 'json', 1, NULL, NULL);
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (19, 1798520099.030478, 'tool-call', 'dee', 'mid-turn', NULL, NULL, NULL, '{"tool":"read"}');
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (20, 1798520099.0311472, 'write', 'pin', '8522f9cee096c4fc', 'rule', 1, NULL, '{"op":"write","blind":true}');
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (21, 1798520099.0311506, 'write', 'pin', '8522f9cee096c4fc', 'ccs:pins/rule', 1, NULL, '{"op":"write","blind":true}');
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (22, 1798520099.0466669, 'write', 'ana', '0b07cd50e7c0cb9f', 'ccs:folder/notes', 1, NULL, '{"op":"write","blind":true}');
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (23, 1798520099.0765572, 'write', 'ana', '0b07cd50e7c0cb9f', 'ccs:folder/notes', 2, 1, '{"op":"write"}');
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (24, 1798520099.0992146, 'write', 'restore', 'e3acd132da019a49', 'ccs:folder/notes', 3, NULL, '{"op":"restore","blind":true,"forced":true}');
INSERT INTO ccs.views VALUES ('paused', 'cy', 'plan', 1, '[true, false, false, 0, []]', 1798520098.937715);
INSERT INTO ccs.views VALUES ('mid-turn', 'deepending', 'json', 1, '[true, false, false, 0, []]', 1798520099.029264);
SELECT pg_catalog.setval('ccs.refused_seq_seq', 1, true);
SELECT pg_catalog.setval('ccs.texts_seq_seq', 1, true);
SELECT pg_catalog.setval('ccs.trace_seq_seq', 24, true);
ALTER TABLE ONLY ccs.heads
    ADD CONSTRAINT heads_pkey PRIMARY KEY (key);
ALTER TABLE ONLY ccs.history
    ADD CONSTRAINT history_pkey PRIMARY KEY (key, version);
ALTER TABLE ONLY ccs.key_locks
    ADD CONSTRAINT key_locks_pkey PRIMARY KEY (slot);
ALTER TABLE ONLY ccs.meta
    ADD CONSTRAINT meta_pkey PRIMARY KEY (name);
ALTER TABLE ONLY ccs.refused
    ADD CONSTRAINT refused_id_key UNIQUE (id);
ALTER TABLE ONLY ccs.refused
    ADD CONSTRAINT refused_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY ccs.texts
    ADD CONSTRAINT texts_id_key UNIQUE (id);
ALTER TABLE ONLY ccs.texts
    ADD CONSTRAINT texts_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY ccs.trace
    ADD CONSTRAINT trace_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY ccs.views
    ADD CONSTRAINT views_pkey PRIMARY KEY (session, agent, key);
CREATE INDEX heads_unfinished ON ccs.heads USING btree (key) WHERE unfinished;
CREATE INDEX refused_by_key ON ccs.refused USING btree (key);
CREATE INDEX views_by_key ON ccs.views USING btree (key, version);
